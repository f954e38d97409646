# Gangs start whole or not at all, and an urgent one preempts.
---
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: training}
spec: {weight: 1}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: large
  creationTimestamp: "2026-01-05T09:00:00Z"
  annotations: {apportion/run-time: 1h}
spec:
  queue: training
  minAvailable: 3
  tasks:
    - name: worker
      replicas: 3
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 4}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: medium
  creationTimestamp: "2026-01-05T09:05:00Z"
  annotations: {apportion/run-time: 30m}
spec:
  queue: training
  minAvailable: 2
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 4}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: small
  creationTimestamp: "2026-01-05T09:10:00Z"
  annotations: {apportion/run-time: 40m}
spec:
  queue: training
  minAvailable: 1
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 4}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: hotfix
  creationTimestamp: "2026-01-05T09:20:00Z"
  annotations: {apportion/run-time: 10m}
spec:
  queue: training
  minAvailable: 1
  priorityClassName: urgent
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 4}}}]
