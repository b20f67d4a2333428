apiVersion: v1
kind: Pod
metadata:
  name: ports-and-probes
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: localhost/busybox:1
      command: [httpd, -f, -p, '8080', -h, /www]
      ports:
        - { name: http, containerPort: 8080, hostPort: 18080 }
        - { containerPort: 53, hostPort: 18053, hostIP: 127.0.0.1, protocol: UDP }
        - { containerPort: 9090 }
      startupProbe:
        { exec: { command: [test, -f, /www/readyz] }, periodSeconds: 1, timeoutSeconds: 15 }
      livenessProbe: { tcpSocket: { port: http }, timeoutSeconds: 15 }
      readinessProbe:
        {
          httpGet: { port: http, path: /readyz, httpHeaders: [{ name: X-Probe, value: parity }] },
          periodSeconds: 1,
        }
      volumeMounts: [{ name: www, mountPath: /www }]
  volumes: [{ name: www, hostPath: { path: /run/parity/given } }]
