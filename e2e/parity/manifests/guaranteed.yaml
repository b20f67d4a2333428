apiVersion: v1
kind: Pod
metadata:
  name: guaranteed
spec:
  terminationGracePeriodSeconds: 1
  initContainers:
    - {
        name: init,
        image: localhost/busybox:1,
        command: ['true'],
        resources: { limits: { cpu: 300m, memory: 32Mi } },
      }
  containers:
    - {
        name: one,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        resources: { limits: { cpu: 200m, memory: 48Mi } },
      }
