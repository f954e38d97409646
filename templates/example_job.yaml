apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: hello-{{ suffix }}
  annotations:
    apportion/run-time: 2m
spec:
  queue: "{{ queue }}"
  minAvailable: 2
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: busybox
              resources:
                requests: {cpu: 1, memory: 2Gi}
