apiVersion: v1
kind: Pod
metadata:
  name: empty-dirs
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - {
        name: main,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        volumeMounts:
          [
            { name: disk, mountPath: /data/disk },
            { name: memory, mountPath: /data/memory },
            { name: sized, mountPath: /data/sized },
            { name: bare, mountPath: data/bare, readOnly: true },
            { name: info, mountPath: /data/info },
          ],
      }
  volumes:
    - { name: disk, emptyDir: {} }
    - { name: memory, emptyDir: { medium: Memory } }
    - { name: sized, emptyDir: { medium: Memory, sizeLimit: 8Mi } }
    - { name: bare }
    - {
        name: info,
        downwardAPI: { items: [{ path: a/name, fieldRef: { fieldPath: metadata.name } }] },
      }
    - { name: unused, hostPath: { path: /run/parity/absent, type: File } }
