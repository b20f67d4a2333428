apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: { app: web }
  template:
    metadata:
      labels: { app: web }
    spec:
      containers:
        - name: web
          image: busybox:1.36
          command: [sh, -c, 'trap exit TERM; httpd -f -v -p 8080 -h /www & wait']
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: { name: db, key: password }
          ports:
            - { name: http, containerPort: 8080 }
          readinessProbe:
            tcpSocket: { port: http }
            periodSeconds: 2
          lifecycle:
            # Time for the requests that it has taken.
            preStop:
              sleep: { seconds: 2 }
          resources:
            limits: { memory: 64Mi }
          volumeMounts:
            - { name: www, mountPath: /www }
      volumes:
        - name: www
          configMap:
            name: web
            items:
              - { key: greeting, path: greeting }
              - { key: index.cgi, path: cgi-bin/index.cgi, mode: 0755 }
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: NodePort
  selector: { app: web }
  ports:
    - { port: 80, targetPort: http, nodePort: 30080 }
