apiVersion: v1
kind: Pod
metadata:
  name: sub-paths
spec:
  terminationGracePeriodSeconds: 1
  initContainers:
    - {
        name: fill,
        image: localhost/busybox:1,
        command: [sh, -c, 'mkdir /v/real; echo hi > /v/real/file; ln -s real /v/link'],
        volumeMounts: [{ name: v, mountPath: /v }],
      }
  containers:
    - name: main
      image: localhost/busybox:1
      command: [sleep, '9999']
      env: [{ name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }]
      volumeMounts:
        - { name: v, mountPath: /data/whole }
        - { name: v, mountPath: /data/linked, subPath: link/file }
        - { name: v, mountPath: /data/named, subPathExpr: logs/$(POD) }
        - { name: host, mountPath: /data/host, subPath: readyz, readOnly: true }
  volumes: [{ name: v, emptyDir: {} }, { name: host, hostPath: { path: /run/parity/given } }]
