apiVersion: v1
kind: Pod
metadata:
  name: sysctls
spec:
  terminationGracePeriodSeconds: 1
  securityContext:
    sysctls:
      [
        { name: net.ipv4.ip_unprivileged_port_start, value: '80' },
        { name: kernel/shm_rmid_forced, value: '1' },
        { name: net.core.somaxconn, value: '1234' },
      ]
  containers: [{ name: main, image: localhost/busybox:1, command: [sleep, '9999'] }]
