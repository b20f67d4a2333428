apiVersion: v1
kind: Pod
metadata:
  name: on-failure
  annotations: { parity/settles: Succeeded }
spec:
  terminationGracePeriodSeconds: 1
  restartPolicy: OnFailure
  containers:
    - {
        name: main,
        image: localhost/busybox:1,
        command:
          [sh, -c, 'test -e /v/ran || { touch /v/ran; echo once > /dev/termination-log; exit 1; }'],
        volumeMounts: [{ name: v, mountPath: /v }],
      }
  volumes: [{ name: v, emptyDir: {} }]
