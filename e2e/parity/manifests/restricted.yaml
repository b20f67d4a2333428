apiVersion: v1
kind: Pod
metadata:
  name: restricted
spec:
  terminationGracePeriodSeconds: 1
  securityContext: { seccompProfile: { type: RuntimeDefault } }
  containers:
    - {
        name: main,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        securityContext:
          {
            runAsUser: 65534,
            readOnlyRootFilesystem: true,
            allowPrivilegeEscalation: false,
            capabilities: { drop: [ALL], add: [NET_BIND_SERVICE] },
          },
      }
    - {
        name: unconfined,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        securityContext:
          {
            runAsGroup: 7,
            seccompProfile: { type: Unconfined },
            appArmorProfile: { type: Unconfined },
            seLinuxOptions: { type: spc_t },
          },
      }
    - {
        name: own-profile,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        securityContext: { seccompProfile: { type: Localhost, localhostProfile: parity.json } },
      }
