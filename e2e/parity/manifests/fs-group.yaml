apiVersion: v1
kind: Pod
metadata:
  name: fs-group
spec:
  terminationGracePeriodSeconds: 1
  securityContext:
    {
      runAsUser: 1000,
      runAsGroup: 3000,
      fsGroup: 2000,
      supplementalGroups: [4000, 5000],
      runAsNonRoot: true,
    }
  containers:
    - {
        name: main,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        volumeMounts:
          [
            { name: disk, mountPath: /data/disk },
            { name: memory, mountPath: /data/memory },
            { name: disk, mountPath: /data/sub, subPath: a/b },
          ],
      }
    - {
        name: other,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        securityContext: { runAsUser: 1001, runAsGroup: 0 },
      }
  volumes: [{ name: disk, emptyDir: {} }, { name: memory, emptyDir: { medium: Memory } }]
