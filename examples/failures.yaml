# One Job fails until its retries run out. Another never gets ready, and is made to give up its room.
---
apiVersion: v1
kind: Node
metadata: {name: node-1}
status:
  allocatable: {cpu: 4}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: batch
  annotations: {apportion/pods-ready-timeout: 2m, apportion/requeue-limit: "1"}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: out-of-memory
  creationTimestamp: "2026-01-05T09:00:00Z"
  annotations: {apportion/run-time: 1m}
spec:
  queue: batch
  minAvailable: 2
  policies: [{exitCode: 137, action: RestartJob}]
  tasks:
    - name: worker
      replicas: 2
      template:
        metadata:
          annotations: {apportion/exit-code: "137"}
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 2}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: bad-image
  creationTimestamp: "2026-01-05T09:05:00Z"
  annotations: {apportion/run-time: 1h}
spec:
  queue: batch
  minAvailable: 2
  tasks:
    - name: worker
      replicas: 2
      template:
        metadata:
          annotations: {apportion/ready-after: never}
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 2}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: healthy
  creationTimestamp: "2026-01-05T09:06:00Z"
  annotations: {apportion/run-time: 5m}
spec:
  queue: batch
  minAvailable: 2
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 2}}}]
