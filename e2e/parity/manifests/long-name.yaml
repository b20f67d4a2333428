apiVersion: v1
kind: Pod
metadata:
  name: a-name-that-is-longer-than-a-host-name-may-be-and-is-cut-at-a--dash
spec:
  terminationGracePeriodSeconds: 1
  dnsPolicy: Default
  containers: [{ name: main, image: localhost/busybox:1, command: [sleep, '9999'] }]
