apiVersion: v1
kind: Pod
metadata:
  name: host-network-dns
spec:
  terminationGracePeriodSeconds: 1
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  containers:
    - {
        name: main,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        env: [{ name: IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }],
      }
