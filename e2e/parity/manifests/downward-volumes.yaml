apiVersion: v1
kind: Pod
metadata:
  name: downward-volumes
  labels: { b: two, a: one }
  annotations: { note: "say \"é\"\n\t\\ \x01\u00a0" }
spec:
  terminationGracePeriodSeconds: 1
  securityContext: { fsGroup: 2000 }
  containers:
    - {
        name: main,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        resources: { limits: { memory: 64Mi } },
        volumeMounts:
          [
            { name: info, mountPath: /data/info },
            { name: info, mountPath: /data/one, subPath: labels },
          ],
      }
  volumes:
    - name: info
      downwardAPI:
        defaultMode: 0500
        items:
          - { path: labels, fieldRef: { fieldPath: metadata.labels } }
          - { path: annotations, fieldRef: { fieldPath: metadata.annotations } }
          - {
              path: deep/er/memory,
              mode: 0400,
              resourceFieldRef: { containerName: main, resource: limits.memory },
            }
