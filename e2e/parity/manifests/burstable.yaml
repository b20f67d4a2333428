apiVersion: v1
kind: Pod
metadata:
  name: burstable
spec:
  terminationGracePeriodSeconds: 1
  initContainers:
    - {
        name: sidecar,
        restartPolicy: Always,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        resources: { requests: { cpu: 1m, memory: 1Mi }, limits: { cpu: 500m, memory: 30M } },
      }
  containers:
    - {
        name: main,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        resources: { requests: { cpu: 0.1, memory: 512Mi }, limits: { cpu: 1, memory: 1Gi } },
      }
