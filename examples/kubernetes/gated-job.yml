# A job whose pod starts only on a fit node. The gate sees just the GPUs that its container asks for, so this is for
# pods that take a whole node. Build its image on any base with Python and coreutils: `pip install` rackvet into it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rackvet-gate
data:
  config.yml: |
    sudo: false
    host_vars: {rackvet_sysroot: /host}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      initContainers:
        - name: gate
          image: registry.example.com/rackvet:0.1.0
          # The checks that need only nvidia-smi and sysfs, and so no privilege.
          command: [rackvet, gate, --budget=20s, --only=gpu.*, --only=nvlink.fabric, --only=nvlink.links,
                    --only=ib.ports, --skip=gpu.xid]
          terminationMessagePolicy: FallbackToLogsOnError # `kubectl describe pod` shows the reason
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: settings, mountPath: /etc/rackvet, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: proc, mountPath: /host/proc, readOnly: true}
      containers:
        - name: train
          image: registry.example.com/train:latest
          resources:
            limits: {nvidia.com/gpu: 8}
      volumes:
        - {name: settings, configMap: {name: rackvet-gate}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: proc, hostPath: {path: /proc, type: Directory}}
