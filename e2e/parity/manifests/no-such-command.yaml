apiVersion: v1
kind: Pod
metadata:
  name: no-such-command
  annotations: { parity/settles: Failed }
spec:
  terminationGracePeriodSeconds: 1
  restartPolicy: Never
  containers: [{ name: main, image: localhost/busybox:1, command: [/absent] }]
