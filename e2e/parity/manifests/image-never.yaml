apiVersion: v1
kind: Pod
metadata:
  name: image-never
  annotations: { parity/settles: ErrImageNeverPull }
spec:
  terminationGracePeriodSeconds: 1
  containers: [{ name: main, image: localhost/absent:1, imagePullPolicy: Never }]
