apiVersion: v1
kind: Pod
metadata:
  name: nvidia-device-plugin
  namespace: kube-system
  labels: { tier: control-plane }
spec:
  terminationGracePeriodSeconds: 1
  priorityClassName: system-node-critical
  tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
  containers:
    - name: nvidia-device-plugin-ctr
      image: localhost/busybox:1
      command: [sleep, '9999']
      env: [{ name: FAIL_ON_INIT_ERROR, value: 'false' }]
      securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
      volumeMounts: [{ name: device-plugin, mountPath: /var/lib/kubelet/device-plugins }]
  volumes: [{ name: device-plugin, hostPath: { path: /var/lib/kubelet/device-plugins } }]
