apiVersion: v1
kind: Pod
metadata:
  name: shared-pids
spec:
  terminationGracePeriodSeconds: 1
  shareProcessNamespace: true
  containers:
    [
      { name: one, image: localhost/busybox:1, command: [sleep, '9999'] },
      {
        name: two,
        image: localhost/busybox:1,
        command: [sleep, '9999'],
        tty: true,
        stdin: true,
        stdinOnce: true,
      },
    ]
