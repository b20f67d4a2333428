apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: 30 2 * * *
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: snapshot
              image: busybox:1.36
              command: [sh, -ec]
              args:
                - |
                  printf 'AUTH "%s"\r\nSAVE\r\nGET visits\r\nQUIT\r\n' "$PASSWORD" | nc db 6379 >/tmp/answer
                  echo "Saved $(grep '^[0-9]' /tmp/answer | tr -dc 0-9) visits"
              env:
                - name: PASSWORD
                  valueFrom:
                    secretKeyRef: { name: db, key: password }
