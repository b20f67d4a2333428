apiVersion: v1
kind: Pod
metadata:
  name: downward-env
  labels: { app: web }
  annotations: { note: '$(F0) stays' }
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: localhost/busybox:1
      command: [sleep, '9999']
      resources: { requests: { cpu: 50m, memory: 20Mi }, limits: { cpu: 1500m } }
      env:
        - { name: F0, valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } }
        - { name: F1, valueFrom: { fieldRef: { fieldPath: 'metadata.namespace' } } }
        - { name: F2, valueFrom: { fieldRef: { fieldPath: 'metadata.uid' } } }
        - { name: F3, valueFrom: { fieldRef: { fieldPath: "metadata.labels['app']" } } }
        - { name: F4, valueFrom: { fieldRef: { fieldPath: "metadata.labels['constructor']" } } }
        - { name: F5, valueFrom: { fieldRef: { fieldPath: "metadata.annotations['note']" } } }
        - { name: F6, valueFrom: { fieldRef: { fieldPath: 'spec.serviceAccountName' } } }
        - { name: F7, valueFrom: { fieldRef: { fieldPath: 'status.podIP' } } }
        - { name: F8, valueFrom: { fieldRef: { fieldPath: 'status.podIPs' } } }
        - { name: F9, valueFrom: { fieldRef: { fieldPath: 'status.hostIP' } } }
        - { name: F10, valueFrom: { fieldRef: { fieldPath: 'status.hostIPs' } } }
        - { name: R0, valueFrom: { resourceFieldRef: { resource: limits.cpu } } }
        - { name: R1, valueFrom: { resourceFieldRef: { resource: requests.cpu, divisor: 1m } } }
        - { name: R2, valueFrom: { resourceFieldRef: { resource: requests.memory, divisor: 1M } } }
        - { name: R3, valueFrom: { resourceFieldRef: { resource: limits.memory, divisor: 1Mi } } }
        - {
            name: R4,
            valueFrom: { resourceFieldRef: { resource: limits.ephemeral-storage, divisor: 1Gi } },
          }
