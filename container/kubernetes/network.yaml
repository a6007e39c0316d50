# Tests the rails between four nodes. Set the image, the number of GPUs, the name of your RDMA
# resource, and the number of nodes: in completions, parallelism and --node-count.
apiVersion: batch/v1
kind: Job
metadata:
  name: gpu-fryer-network
  labels:
    app: gpu-fryer
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 0  # a node that fails must not stop the others
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels:
        app: gpu-fryer
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      subdomain: gpu-fryer-network
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: gpu-fryer
          image: gpu-fryer:3.0.0
          args:
            - network
            - --json
            - --node-count=4
            - --rendezvous=gpu-fryer-network-0.gpu-fryer-network:29617
            - --join-wait=10m  # the nodes may have to pull the image
            - --host-root=/host
            - --state-dir=/state
            - --verdict-file=/dev/termination-log
          env:
            - name: GPU_FRYER_HOSTNAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: GPU_FRYER_RUN_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
          # If it is killed before its verdict, the end of its log takes that place.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # For the kernel log. Most runtimes open /dev/kmsg only with `privileged: true` as well.
            capabilities: {add: [SYSLOG, IPC_LOCK]}
          resources:
            requests: {cpu: "2"}
            limits: {nvidia.com/gpu: 8, memory: 16Gi, rdma/ib: 1}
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
---
# This gives rank 0's pod its name.
apiVersion: v1
kind: Service
metadata:
  name: gpu-fryer-network
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: gpu-fryer-network
