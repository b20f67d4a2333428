apiVersion: v1
kind: Pod
metadata:
  name: termination-messages
  annotations: { parity/settles: Failed }
spec:
  terminationGracePeriodSeconds: 1
  restartPolicy: Never
  containers:
    - {
        name: file,
        image: localhost/busybox:1,
        terminationMessagePath: /tmp/why,
        securityContext: { runAsUser: 1000 },
        command: [sh, -c, 'seq 2000 > /tmp/why'],
      }
    - {
        name: logs,
        image: localhost/busybox:1,
        terminationMessagePolicy: FallbackToLogsOnError,
        command: [sh, -c, 'seq 100; exit 2'],
      }
    - {
        name: quiet,
        image: localhost/busybox:1,
        terminationMessagePolicy: FallbackToLogsOnError,
        command: [echo, fine],
      }
