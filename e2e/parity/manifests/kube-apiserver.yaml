apiVersion: v1
kind: Pod
metadata:
  name: kube-apiserver
  namespace: kube-system
  labels: { tier: control-plane }
spec:
  terminationGracePeriodSeconds: 1
  hostNetwork: true
  priority: 2000001000
  priorityClassName: system-node-critical
  securityContext: { seccompProfile: { type: RuntimeDefault } }
  containers:
    - name: kube-apiserver
      image: localhost/busybox:1
      command: [httpd, -f, -p, '6443', -h, /etc/kubernetes/pki]
      ports: [{ name: probe-port, containerPort: 6443 }]
      resources: { requests: { cpu: 250m } }
      startupProbe:
        {
          httpGet: { path: /readyz, port: probe-port },
          periodSeconds: 1,
          timeoutSeconds: 15,
          failureThreshold: 24,
        }
      readinessProbe:
        { httpGet: { path: /readyz, port: probe-port }, periodSeconds: 1, timeoutSeconds: 15 }
      volumeMounts:
        - { name: ca-certs, mountPath: /etc/ssl/certs, readOnly: true }
        - { name: k8s-certs, mountPath: /etc/kubernetes/pki, readOnly: true }
  volumes:
    - { name: ca-certs, hostPath: { path: /run/parity/ssl/certs, type: DirectoryOrCreate } }
    - { name: k8s-certs, hostPath: { path: /run/parity/given, type: DirectoryOrCreate } }
