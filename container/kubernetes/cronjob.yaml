# Burns one node each night, if all its GPUs are free within half an hour. Replace "the-node", set
# the image and the number of GPUs, and vary the schedule so that nodes do not all start at once.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: gpu-fryer-the-node
  labels:
    app: gpu-fryer
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 1800
      template:
        metadata:
          labels:
            app: gpu-fryer
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchFields:
                      - {key: metadata.name, operator: In, values: [the-node]}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists}
            - {key: node.kubernetes.io/unschedulable, operator: Exists}  # a cordoned node
          containers:
            - name: gpu-fryer
              image: gpu-fryer:3.0.0
              args: ["60", --json, --host-root=/host, --expect-gpus=8, --state-dir=/state, --verdict-file=/dev/termination-log]
              env:
                - name: GPU_FRYER_HOSTNAME
                  valueFrom:
                    fieldRef: {fieldPath: spec.nodeName}
              # If it is killed before its verdict, the end of its log takes that place.
              terminationMessagePolicy: FallbackToLogsOnError
              securityContext:
                # For the kernel log. Most runtimes open /dev/kmsg only with `privileged: true` as well.
                capabilities: {add: [SYSLOG]}
              resources:
                requests: {cpu: "2"}
                limits: {nvidia.com/gpu: 8, memory: 8Gi}
              volumeMounts:
                - {name: state, mountPath: /state}
                - {name: proc, mountPath: /host/proc, readOnly: true}
                - {name: sys, mountPath: /host/sys, readOnly: true}
                - {name: kmsg, mountPath: /host/dev/kmsg, readOnly: true}
          volumes:
            - name: state
              hostPath: {path: /var/lib/gpu-fryer, type: DirectoryOrCreate}
            - name: proc
              hostPath: {path: /proc}
            - name: sys
              hostPath: {path: /sys}
            - name: kmsg
              hostPath: {path: /dev/kmsg}
