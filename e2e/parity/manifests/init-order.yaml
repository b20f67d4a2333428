apiVersion: v1
kind: Pod
metadata:
  name: init-order
  annotations: { parity/settles: Succeeded }
spec:
  terminationGracePeriodSeconds: 30
  restartPolicy: Never
  initContainers:
    - {
        name: first,
        image: localhost/busybox:1,
        command: [sh, -c, 'echo first >> /v/order'],
        volumeMounts: &v [{ name: v, mountPath: /v }],
      }
    - {
        name: sidecar,
        restartPolicy: Always,
        image: localhost/busybox:1,
        command:
          [sh, -c, 'trap "exit 3" TERM; sleep 1; echo sidecar >> /v/order; sleep 9999 & wait'],
        startupProbe:
          {
            exec: { command: [grep, sidecar, /v/order] },
            periodSeconds: 1,
            timeoutSeconds: 15,
            failureThreshold: 60,
          },
        volumeMounts: *v,
      }
    - {
        name: second,
        image: localhost/busybox:1,
        command: [sh, -c, 'echo second >> /v/order'],
        volumeMounts: *v,
      }
  containers:
    - { name: main, image: localhost/busybox:1, command: [cat, /v/order], volumeMounts: *v }
  volumes: [{ name: v, emptyDir: {} }]
