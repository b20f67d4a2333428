apiVersion: v1
kind: Pod
metadata:
  name: crash-loop
  annotations: { parity/settles: CrashLoopBackOff }
spec:
  terminationGracePeriodSeconds: 1
  containers: [{ name: main, image: localhost/busybox:1, command: ['false'] }]
