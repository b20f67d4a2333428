apiVersion: v1
kind: Pod
metadata:
  name: host-namespaces
spec:
  terminationGracePeriodSeconds: 1
  hostPID: true
  hostIPC: true
  containers: [{ name: main, image: localhost/busybox:1, command: [sleep, '9999'] }]
