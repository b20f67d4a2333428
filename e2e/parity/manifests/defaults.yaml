apiVersion: v1
kind: Pod
metadata:
  name: defaults
spec:
  terminationGracePeriodSeconds: 1
  containers: [{ name: main, image: localhost/busybox:1, command: [sleep, '9999'] }]
