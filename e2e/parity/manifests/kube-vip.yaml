apiVersion: v1
kind: Pod
metadata:
  name: kube-vip
  namespace: kube-system
  labels: { tier: control-plane }
spec:
  terminationGracePeriodSeconds: 1
  hostNetwork: true
  hostAliases: [{ ip: 127.0.0.1, hostnames: [kubernetes] }]
  containers:
    - name: kube-vip
      image: localhost/busybox:1
      command: [sleep]
      args: ['9999']
      env:
        - { name: vip_arp, value: 'true' }
        - { name: port, value: '6443' }
        - { name: vip_nodename, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
      resources: {}
      securityContext: { capabilities: { add: [NET_ADMIN, NET_RAW], drop: [ALL] } }
      volumeMounts: [{ name: kubeconfig, mountPath: /etc/kubernetes/admin.conf }]
  volumes: [{ name: kubeconfig, hostPath: { path: /run/parity/given/readyz } }]
