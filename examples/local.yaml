# The smallest cluster: one control-plane machine and two workers on this Linux host.
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: demo.k8s.local
spec:
  cloudProvider: local
  kubernetesVersion: 1.34.3
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: control-plane
  labels:
    kops.k8s.io/cluster: demo.k8s.local
spec:
  role: ControlPlane
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: nodes
  labels:
    kops.k8s.io/cluster: demo.k8s.local
spec:
  role: Node
  minSize: 2
