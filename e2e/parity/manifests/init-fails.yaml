apiVersion: v1
kind: Pod
metadata:
  name: init-fails
  annotations: { parity/settles: Failed }
spec:
  terminationGracePeriodSeconds: 1
  restartPolicy: Never
  initContainers: [{ name: init, image: localhost/busybox:1, command: [sh, -c, 'exit 7'] }]
  containers: [{ name: main, image: localhost/busybox:1, command: [sleep, '9999'] }]
