apiVersion: v1
kind: ConfigMap
metadata:
  name: web
data:
  greeting: Hello
  index.cgi: |
    #!/bin/sh
    visits=$(printf 'AUTH "%s"\r\nINCR visits\r\nQUIT\r\n' "$PASSWORD" | nc db 6379 | tr -dc 0-9)
    printf 'Content-Type: text/plain\r\n\r\n'
    echo "$(cat /www/greeting), visitor ${visits:-unknown}"
