# One object of each kind that is read, with many of its fields.
kind: Node
metadata: {name: n1, labels: {zone: a, size: "4"}, creationTimestamp: "2026-01-01T00:00:00Z"}
spec: {unschedulable: false, taints: [{key: gpu, value: a100, effect: NoSchedule}]}
status: {allocatable: {cpu: 8, memory: 64Gi, pods: 110, nvidia.com/gpu: 4}, conditions: [{type: Ready, status: "True"}]}
---
kind: Namespace
metadata: {name: team, labels: {tier: gold}}
---
kind: PriorityClass
metadata: {name: urgent}
value: 1000
preemptionPolicy: PreemptLowerPriority
---
kind: StorageClass
metadata: {name: fast}
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
---
kind: PersistentVolume
metadata: {name: disk}
spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a]}]}]}}}
---
kind: PersistentVolumeClaim
metadata: {name: data, namespace: team}
spec: {storageClassName: fast, volumeName: disk}
---
kind: PodDisruptionBudget
metadata: {name: keep, namespace: team}
spec: {minAvailable: 50%, selector: {matchLabels: {app: a}}}
---
kind: Queue
metadata: {name: dev, annotations: {apportion/max-running-jobs: "5", apportion/pods-ready-timeout: 5m}}
spec: {weight: 2, priority: 1, reclaimable: true, capability: {cpu: 8}, deserved: {cpu: 2}, guarantee: {resource: {cpu: 1}}}
status: {state: Open}
---
kind: Queue
metadata: {name: prod, annotations: {volcano.sh/hierarchy: root/eng/prod, volcano.sh/hierarchy-weights: 1/2/8}}
---
kind: PodGroup
metadata: {name: gang, namespace: team, annotations: {apportion/run-time: 1h}}
spec: {queue: dev, minMember: 1, minTaskMember: {a: 1}, minResources: {cpu: 2}, priorityClassName: urgent}
status: {phase: Inqueue}
---
kind: Pod
metadata:
  name: running
  namespace: team
  uid: u1
  labels: {app: a}
  annotations: {scheduling.volcano.sh/queue-name: prod, volcano.sh/cooldown-time: 10s}
spec:
  schedulerName: volcano
  nodeName: n1
  priority: 5
  containers: [{name: main, resources: {requests: {cpu: 6}, limits: {memory: 1Gi}}}]
status: {phase: Running, startTime: "2026-01-01T00:00:00Z", conditions: [{type: Ready, status: "True"}]}
---
kind: Pod
metadata:
  name: waiting
  namespace: team
  uid: u2
  labels: {app: b}
  annotations: {scheduling.k8s.io/group-name: gang, volcano.sh/task-spec: a}
spec:
  schedulerName: volcano
  activeDeadlineSeconds: 600
  nodeSelector: {zone: a}
  overhead: {cpu: 10m}
  tolerations: [{key: gpu, operator: Exists}]
  volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]
  initContainers: [{name: side, restartPolicy: Always, resources: {requests: {cpu: 100m}}}]
  containers: [{name: main, ports: [{hostPort: 80, protocol: TCP}], resources: {limits: {cpu: 3, nvidia.com/gpu: 1}}}]
  topologySpreadConstraints:
    - {maxSkew: 1, minDomains: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: b}}}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: size, operator: Gt, values: ["2"]}]}]
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 5, preference: {matchExpressions: [{key: zone, operator: Exists}]}}
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: zone, labelSelector: {matchLabels: {app: b}}, namespaceSelector: {matchLabels: {tier: gold}}}
---
kind: Job
metadata: {name: train, namespace: team}
spec:
  queue: dev
  minAvailable: 1
  maxRetry: 2
  runningEstimate: 10m
  plugins: {svc: []}
  policies: [{event: PodFailed, action: RestartJob, timeout: 1m}, {exitCode: 3, action: AbortJob}]
  tasks:
    - {name: a, replicas: 1, template: {spec: {containers: [{name: main}]}}}
    - name: b
      replicas: 2
      dependsOn: {name: [a]}
      partitionPolicy: {totalPartitions: 2, partitionSize: 1}
      template: {metadata: {annotations: {apportion/exit-code: "3"}}, spec: {containers: [{name: main}]}}
