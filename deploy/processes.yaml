# common.yaml adds the rest. The default scheduler places these pods, so Apportion never waits for itself.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: apportion}
spec:
  replicas: 2
  selector:
    matchLabels: &web {app.kubernetes.io/name: apportion, app.kubernetes.io/component: web}
  template:
    metadata:
      labels: *web
    spec:
      serviceAccountName: web
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *web}
      containers:
        - name: apportion
          args: [serve, web, --host, 0.0.0.0]
          resources:
            requests: {cpu: 200m, memory: 512Mi}
          ports:
            - {name: http, containerPort: 8000}
          # Not /readyz: the pages are most needed when a cluster is stale.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker, namespace: apportion}
spec:
  replicas: 2
  selector:
    matchLabels: &worker {app.kubernetes.io/name: apportion, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: *worker
    spec:
      serviceAccountName: worker
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *worker}
      containers:
        - name: apportion
          args: [serve, worker]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: previews, namespace: apportion}
spec:
  replicas: 1
  selector:
    matchLabels: &previews {app.kubernetes.io/name: apportion, app.kubernetes.io/component: previews}
  template:
    metadata:
      labels: *previews
    spec:
      serviceAccountName: previews
      containers:
        - name: apportion
          args: [serve, previews]
          resources:
            requests: {cpu: 200m, memory: 512Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sync, namespace: apportion}
spec:
  replicas: 1
  selector:
    matchLabels: &sync {app.kubernetes.io/name: apportion, app.kubernetes.io/component: sync}
  template:
    metadata:
      labels: *sync
    spec:
      serviceAccountName: sync
      priorityClassName: system-cluster-critical
      containers:
        - name: apportion
          args: [serve, sync]
          resources:
            requests: {cpu: 200m, memory: 512Mi}
