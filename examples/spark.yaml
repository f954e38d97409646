# A Spark driver holds the quota that its executors will need.
---
apiVersion: v1
kind: Node
metadata: {name: node-1}
status:
  allocatable: {cpu: 16}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: etl}
spec: {capability: {cpu: 6}}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: orders-podgroup, creationTimestamp: "2026-01-05T09:00:00Z"}
spec: {queue: etl, minMember: 1, minResources: {cpu: 4}}
---
apiVersion: v1
kind: Pod
metadata:
  name: orders-driver
  creationTimestamp: "2026-01-05T09:00:00Z"
  labels: {spark-role: driver}
  annotations: {scheduling.k8s.io/group-name: orders-podgroup, apportion/run-time: 10m}
spec:
  schedulerName: volcano
  containers: [{name: driver, image: apache/spark, resources: {requests: {cpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: orders-exec-1
  creationTimestamp: "2026-01-05T09:02:00Z"
  labels: {spark-role: executor}
  annotations: {scheduling.k8s.io/group-name: orders-podgroup}
  ownerReferences: [{apiVersion: v1, kind: Pod, name: orders-driver}]
spec:
  schedulerName: volcano
  containers: [{name: executor, image: apache/spark, resources: {requests: {cpu: 3}}}]
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: clicks-podgroup, creationTimestamp: "2026-01-05T09:01:00Z"}
spec: {queue: etl, minMember: 1, minResources: {cpu: 4}}
---
apiVersion: v1
kind: Pod
metadata:
  name: clicks-driver
  creationTimestamp: "2026-01-05T09:01:00Z"
  labels: {spark-role: driver}
  annotations: {scheduling.k8s.io/group-name: clicks-podgroup, apportion/run-time: 10m}
spec:
  schedulerName: volcano
  containers: [{name: driver, image: apache/spark, resources: {requests: {cpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: clicks-exec-1
  creationTimestamp: "2026-01-05T09:03:00Z"
  labels: {spark-role: executor}
  annotations: {scheduling.k8s.io/group-name: clicks-podgroup}
  ownerReferences: [{apiVersion: v1, kind: Pod, name: clicks-driver}]
spec:
  schedulerName: volcano
  containers: [{name: executor, image: apache/spark, resources: {requests: {cpu: 3}}}]
