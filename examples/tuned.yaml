# Component and host settings, on a local cluster. The same fields work on every cloud.
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: tuned.k8s.local
spec:
  cloudProvider: local
  kubernetesVersion: 1.34.3
  kubeAPIServer:
    auditPolicyFile: /srv/kubernetes/audit/policy.yaml
    auditLogPath: /var/log/kube-apiserver-audit.log
    auditLogMaxAge: 10
    extraArgs:
      event-ttl: 30m
  kubelet:
    maxPods: 64
    config:
      containerLogMaxFiles: 3
  fileAssets:
  - name: audit-policy
    path: /srv/kubernetes/audit/policy.yaml
    roles: [ControlPlane]
    content: |
      apiVersion: audit.k8s.io/v1
      kind: Policy
      rules:
      - level: Metadata
        resources:
        - resources: [secrets]
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: control-plane
  labels:
    kops.k8s.io/cluster: tuned.k8s.local
spec:
  role: ControlPlane
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: nodes
  labels:
    kops.k8s.io/cluster: tuned.k8s.local
spec:
  role: Node
  minSize: 1
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: batch
  labels:
    kops.k8s.io/cluster: tuned.k8s.local
spec:
  role: Node
  minSize: 1
  nodeLabels:
    example.com/tier: batch
  taints: [example.com/tier=batch:NoSchedule]
  kubelet:
    maxPods: 16
  hooks:
  - name: scratch
    before: [kubelet.service]
    manifest: |
      Type=oneshot
      ExecStart=/bin/mkdir -p /var/scratch
