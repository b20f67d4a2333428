apiVersion: v1
kind: Pod
metadata:
  name: runtime-class
spec:
  terminationGracePeriodSeconds: 1
  runtimeClassName: lab
  overhead: { cpu: 10m, memory: 8Mi }
  containers:
    [
      {
        name: main,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        resources: { limits: { cpu: 200m, memory: 32Mi } },
      },
    ]
