# An idle share is lent out, and comes back when its owner has work.
---
apiVersion: v1
kind: Node
metadata: {name: node-1}
status:
  allocatable: {cpu: 12}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: engineering}
spec: {weight: 1}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: dev}
spec: {parent: engineering}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: prod
  annotations: {apportion/reclaim-within: 0s}
spec: {parent: engineering}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: science}
spec: {weight: 1}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: builds
  creationTimestamp: "2026-01-05T09:00:00Z"
  annotations: {apportion/run-time: 1h}
spec:
  queue: dev
  minAvailable: 1
  tasks:
    - name: worker
      replicas: 12
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 1}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: genomes
  creationTimestamp: "2026-01-05T09:10:00Z"
  annotations: {apportion/run-time: 20m}
spec:
  queue: science
  minAvailable: 1
  tasks:
    - name: worker
      replicas: 12
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 1}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: release
  creationTimestamp: "2026-01-05T09:20:00Z"
  annotations: {apportion/run-time: 10m}
spec:
  queue: prod
  minAvailable: 3
  tasks:
    - name: worker
      replicas: 3
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 1}}}]
