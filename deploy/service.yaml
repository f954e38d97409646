apiVersion: v1
kind: Service
metadata:
  name: apportion
  namespace: apportion
  labels: {app.kubernetes.io/name: apportion}
spec:
  selector: {app.kubernetes.io/name: apportion, app.kubernetes.io/component: web}
  ports:
    - {name: http, port: 80, targetPort: http}
