apiVersion: v1
kind: Pod
metadata:
  name: env-expansion
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: localhost/busybox:1
      workingDir: /tmp
      stdin: true
      command: [sh, -c, 'printf "%s\n" "$@"; exec sleep 9999', sh]
      args: ['$(A)', '$(LATE)', '$$(A)', '$$$(A)', '$(NONE)', '$(A', '$()', 'end$', '$(A$$']
      env:
        - { name: A, value: first }
        - { name: B, value: '$(A)-$(LATE)-$$(A)' }
        - { name: A, value: second }
        - { name: LATE, value: '$(B) é' }
        - { name: EMPTY }
        - { name: PATH, value: '/bin:/more' }
