# A workload that starts only once its GPUs have passed. Both containers must ask for as many.
# Where pods may not mount host paths, remove the volumes, securityContext and --host-root.
apiVersion: v1
kind: Pod
metadata:
  name: gated-workload
spec:
  restartPolicy: Never  # or the burn would be repeated until it happened to pass
  initContainers:
    - name: gpu-fryer
      image: gpu-fryer:3.0.0
      args: ["10", --json, --host-root=/host, --verdict-file=/dev/termination-log]
      env:
        - name: GPU_FRYER_HOSTNAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        # For the kernel log. Most runtimes open /dev/kmsg only with `privileged: true` as well.
        capabilities: {add: [SYSLOG]}
      resources:
        limits: {nvidia.com/gpu: 8, memory: 8Gi}
      volumeMounts:
        - {name: proc, mountPath: /host/proc, readOnly: true}
        - {name: sys, mountPath: /host/sys, readOnly: true}
        - {name: kmsg, mountPath: /host/dev/kmsg, readOnly: true}
  containers:
    - name: workload
      image: your-workload
      resources:
        limits: {nvidia.com/gpu: 8}
  volumes:
    - name: proc
      hostPath: {path: /proc}
    - name: sys
      hostPath: {path: /sys}
    - name: kmsg
      hostPath: {path: /dev/kmsg}
