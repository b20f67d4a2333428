apiVersion: v1
kind: Pod
metadata:
  name: privileged
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - {
        name: main,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        securityContext: { privileged: true },
        volumeMounts: [{ name: v, mountPath: /data, mountPropagation: Bidirectional }],
      }
  volumes: [{ name: v, hostPath: { path: /run/parity/given } }]
