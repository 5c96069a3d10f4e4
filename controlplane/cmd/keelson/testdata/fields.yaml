# The spec in which each field is changed. Its lists have the item that their fields are tried on.
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: demo.k8s.local}
spec:
  cloudProvider: local
  subnets: [{name: a, zone: eu-west-1a}]
  etcdClusters:
  - {name: main, etcdMembers: [{name: a, instanceGroup: control-plane}], manager: {env: [{name: ETCD_X}]}}
  egressProxy: {httpProxy: {host: proxy.invalid}}
  fileAssets: [{name: file, content: YQ==}]
  hooks: [{name: hook, manifest: ExecStart=/bin/true}]
  addonPatches: [{addon: coredns, kind: Service, name: kube-dns, patch: {metadata: {labels: {a: b}}}}]
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: control-plane}
spec: {role: ControlPlane}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: nodes}
spec:
  role: Node
  fileAssets: [{name: own-file, content: YQ==}]
  hooks: [{name: own-hook, manifest: ExecStart=/bin/true}]
  volumeMounts: [{device: /dev/sdb, path: /data}]
  additionalUserData: [{name: part, type: text/x-shellscript, content: "true"}]
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: spare}
spec: {role: Bastion}
