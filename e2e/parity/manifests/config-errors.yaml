apiVersion: v1
kind: Pod
metadata:
  name: config-errors
  annotations: { parity/settles: CreateContainerConfigError }
spec:
  terminationGracePeriodSeconds: 1
  initContainers:
    - {
        name: fill,
        image: localhost/busybox:1,
        command: [ln, -s, /etc, /v/out],
        volumeMounts: [{ name: v, mountPath: /v }],
      }
  containers:
    - {
        name: escape,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        volumeMounts: [{ name: v, mountPath: /data, subPath: out }],
      }
    - {
        name: empty,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        env: [{ name: E }],
        volumeMounts: [{ name: v, mountPath: /data, subPathExpr: $(E) }],
      }
    - {
        name: root-image,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        securityContext: { runAsNonRoot: true },
      }
    - {
        name: root-user,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        securityContext: { runAsNonRoot: true, runAsUser: 0 },
      }
  volumes: [{ name: v, emptyDir: {} }]
