apiVersion: v1
kind: Pod
metadata:
  name: never-ready
  annotations: { parity/settles: Running }
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - {
        name: http,
        image: localhost/busybox:1,
        command: [httpd, -f, -p, '8080'],
        readinessProbe: { httpGet: { port: 8080, path: /absent } },
      }
    - {
        name: grpc,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        readinessProbe: { grpc: { port: 9 } },
      }
    - {
        name: starting,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        startupProbe: { exec: { command: ['false'] }, failureThreshold: 999 },
      }
