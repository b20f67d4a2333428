apiVersion: v1
kind: Pod
metadata:
  name: dns-cluster
spec:
  terminationGracePeriodSeconds: 1
  hostname: web
  subdomain: shop
  setHostnameAsFQDN: true
  hostAliases:
    [{ ip: 192.0.2.1, hostnames: [a.test, b.test] }, { ip: '2001:db8::1', hostnames: [c.test] }]
  dnsConfig:
    { nameservers: [192.0.2.53], searches: [more.test], options: [{ name: ndots, value: '2' }] }
  containers: [{ name: main, image: localhost/busybox:1, command: [sleep, '9999'] }]
