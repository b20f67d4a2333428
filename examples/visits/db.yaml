apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  serviceName: db
  selector:
    matchLabels: { app: db }
  template:
    metadata:
      labels: { app: db }
    spec:
      securityContext: { runAsUser: 999, runAsGroup: 999, fsGroup: 999 }
      containers:
        - name: redis
          image: redis:7.4-alpine
          command: [sh, -c]
          args:
            - |
              exec redis-server - <<EOF
              dir /data
              appendonly yes
              appendfsync always
              requirepass "$PASSWORD"
              EOF
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: { name: db, key: password }
          readinessProbe:
            tcpSocket: { port: 6379 }
            periodSeconds: 2
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: db
spec:
  clusterIP: None
  selector: { app: db }
  ports:
    - port: 6379
