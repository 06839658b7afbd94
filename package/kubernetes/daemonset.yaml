# raild on every node. See docs/operations.md for the image, the secret and the limits.
apiVersion: v1
kind: ConfigMap
metadata:
  name: railyard
  namespace: railyard
data:
  railyard.conf: |
    [node]
    key_file = /etc/railyard-key/key

    [tenant pod]
    per = cgroup
    cgroup = /kubepods.slice/kubepods-pod*.slice
    cgroup = /kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod*.slice
    cgroup = /kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod*.slice
    cgroup = /kubepods/pod*, /kubepods/burstable/pod*, /kubepods/besteffort/pod*
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: railyard
  namespace: railyard
spec:
  selector:
    matchLabels:
      app: railyard
  # Replacing a pod fails its node's jobs, so that is left to whoever has drained the node.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        app: railyard
    spec:
      hostNetwork: true
      hostPID: true # to tell pods apart by cgroup
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      containers:
        - name: raild
          image: railyard:0.1.0 # your image, with the package installed
          command: [raild, --config, /etc/railyard/railyard.conf]
          # For GPU memory. NVIDIA's container runtime reads these, and reserves no GPU for them;
          # unless it is the default, also set the pod's runtimeClassName.
          env:
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: compute }
          securityContext:
            # For the host's cgroup namespace, RDMA devices, locked memory and BPF.
            privileged: true
          # No liveness probe: a restart fails every job on the node.
          readinessProbe:
            exec:
              command: [railctl, status]
            timeoutSeconds: 5
          volumeMounts:
            - { name: run, mountPath: /run/railyard }
            - { name: config, mountPath: /etc/railyard, readOnly: true }
            - { name: key, mountPath: /etc/railyard-key, readOnly: true }
      volumes:
        - name: run
          hostPath: { path: /run/railyard, type: DirectoryOrCreate }
        - name: config
          configMap: { name: railyard }
        - name: key
          secret: { secretName: railyard-key, defaultMode: 0400 }
