apiVersion: v1
kind: Pod
metadata:
  name: image-invalid
  annotations: { parity/settles: InvalidImageName }
spec:
  terminationGracePeriodSeconds: 1
  containers: [{ name: main, image: localhost/UPPER:1 }]
