apiVersion: v1
kind: Pod
metadata:
  name: etcd
  namespace: kube-system
  labels: { tier: control-plane }
spec:
  terminationGracePeriodSeconds: 1
  hostNetwork: true
  priority: 2000001000
  priorityClassName: system-node-critical
  securityContext: { seccompProfile: { type: RuntimeDefault } }
  containers:
    - name: etcd
      image: localhost/busybox:1
      imagePullPolicy: IfNotPresent
      command: [httpd, -f, -p, '127.0.0.1:2381', -h, /etc/kubernetes/pki/etcd]
      ports: [{ name: probe-port, containerPort: 2381, protocol: TCP }]
      resources: { requests: { cpu: 100m, memory: 100Mi } }
      startupProbe:
        {
          httpGet: { host: 127.0.0.1, path: /readyz, port: probe-port },
          periodSeconds: 1,
          timeoutSeconds: 15,
          failureThreshold: 24,
        }
      livenessProbe:
        {
          httpGet: { host: 127.0.0.1, path: /readyz, port: probe-port },
          initialDelaySeconds: 10,
          timeoutSeconds: 15,
          failureThreshold: 8,
        }
      readinessProbe:
        {
          httpGet: { host: 127.0.0.1, path: /readyz, port: probe-port },
          periodSeconds: 1,
          timeoutSeconds: 15,
        }
      volumeMounts:
        - { name: etcd-data, mountPath: /var/lib/etcd }
        - { name: etcd-certs, mountPath: /etc/kubernetes/pki/etcd }
  volumes:
    - { name: etcd-certs, hostPath: { path: /run/parity/given, type: DirectoryOrCreate } }
    - { name: etcd-data, hostPath: { path: /run/parity/etcd, type: DirectoryOrCreate } }
