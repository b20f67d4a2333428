apiVersion: v1
kind: Pod
metadata:
  name: dns-none
spec:
  terminationGracePeriodSeconds: 1
  dnsPolicy: None
  dnsConfig: { nameservers: [192.0.2.53], searches: [only.test], options: [{ name: edns0 }] }
  containers:
    - {
        name: main,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        volumeMounts: [{ name: hosts, mountPath: /etc/hosts }],
      }
  volumes: [{ name: hosts, hostPath: { path: /run/parity/given/readyz } }]
