apiVersion: v1
kind: Pod
metadata:
  name: hooks
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - {
        name: exec,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        env: [{ name: A, value: a }],
        lifecycle:
          {
            postStart: { exec: { command: [touch, '/data/$(A)'] } },
            preStop: { httpGet: { port: 80, path: /quit } },
          },
        volumeMounts: [{ name: v, mountPath: /data }],
      }
    - {
        name: sleep,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        lifecycle: { postStart: { sleep: { seconds: 1 } }, preStop: { sleep: { seconds: 1 } } },
      }
  volumes: [{ name: v, emptyDir: {} }]
