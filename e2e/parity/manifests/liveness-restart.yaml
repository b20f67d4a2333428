apiVersion: v1
kind: Pod
metadata:
  name: liveness-restart
  annotations: { parity/settles: Restarted }
spec:
  terminationGracePeriodSeconds: 30
  containers:
    - name: main
      image: localhost/busybox:1
      command: [sh, -c, 'trap "exit 5" TERM; echo >> /data/starts; sleep 9999 & wait']
      livenessProbe:
        {
          exec: { command: [sh, -c, 'test "$(wc -l < /data/starts)" != 1'] },
          periodSeconds: 2,
          timeoutSeconds: 15,
          failureThreshold: 1,
        }
      lifecycle: { preStop: { exec: { command: [touch, /data/pre-stop] } } }
      volumeMounts: [{ name: v, mountPath: /data }]
  volumes: [{ name: v, emptyDir: {} }]
