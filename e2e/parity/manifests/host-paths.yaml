apiVersion: v1
kind: Pod
metadata:
  name: host-paths
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - {
        name: main,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        volumeMounts:
          [
            { name: dir, mountPath: /data/dir, mountPropagation: HostToContainer },
            { name: made, mountPath: /data/made },
            { name: file, mountPath: /data/file, readOnly: true, recursiveReadOnly: IfPossible },
            { name: dev, mountPath: /dev/other },
            { name: untyped, mountPath: /data/untyped },
          ],
      }
  volumes:
    - { name: dir, hostPath: { path: /run/parity/given, type: Directory } }
    - { name: made, hostPath: { path: /run/parity/made/deep, type: DirectoryOrCreate } }
    - { name: file, hostPath: { path: /run/parity/file, type: FileOrCreate } }
    - { name: dev, hostPath: { path: /dev/null, type: CharDevice } }
    - { name: untyped, hostPath: { path: /run/parity/untyped } }
