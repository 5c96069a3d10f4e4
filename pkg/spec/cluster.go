package spec

// ClusterSpec is the wanted state of a cluster.
type ClusterSpec struct {
	// CloudProvider is where the machines run: aws, gce, metal or local.
	CloudProvider string `json:"cloudProvider,omitempty"`
	// KubernetesVersion is a release such as 1.34.3, or the URL of a release's directory.
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	// Channel picks the version that `upgrade cluster` and a spec without kubernetesVersion get: stable, alpha or none.
	Channel string `json:"channel,omitempty"`
	// DeletionProtection makes `delete cluster` refuse while it is true.
	DeletionProtection bool `json:"deletionProtection,omitempty"`
	// CertificateLifetime is how long the machines' certificates last. They renew at half life. Default 720h.
	CertificateLifetime Duration `json:"certificateLifetime,omitempty"`
	// Local holds the settings of the local cloud.
	Local Local `json:"local,omitzero"`
	// Metal holds the settings of a cluster on your own hosts.
	Metal Metal `json:"metal,omitzero"`
	// Project is the Google Cloud project.
	Project string `json:"project,omitempty"`
	// CloudConfig holds settings of the cloud's own integrations.
	CloudConfig CloudConfig `json:"cloudConfig,omitzero"`
	// CloudLabels are tags for every cloud resource of the cluster.
	CloudLabels map[string]string `json:"cloudLabels,omitempty"`

	// NetworkCIDR is the address range of the machines' network.
	NetworkCIDR string `json:"networkCIDR,omitempty"`
	// AdditionalNetworkCIDRs are further address ranges of the VPC.
	AdditionalNetworkCIDRs []string `json:"additionalNetworkCIDRs,omitempty"`
	// NetworkID names an existing network, which is used and never changed or deleted.
	NetworkID string `json:"networkID,omitempty"`
	// Subnets are where groups and load balancers are placed.
	Subnets []Subnet `json:"subnets,omitempty"`
	// DisableSubnetTags leaves Keelson's subnets without the tags by which controllers place load balancers.
	DisableSubnetTags bool `json:"DisableSubnetTags,omitempty"`
	// Topology says how the cluster is named and reached.
	Topology Topology `json:"topology,omitzero"`
	// NonMasqueradeCIDR is the range that pods reach under their own addresses. Default 100.64.0.0/10. ::/0 gives pods and Services only IPv6.
	NonMasqueradeCIDR string `json:"nonMasqueradeCIDR,omitempty"`
	// PodCIDR is the range of pod addresses, or one of each IP family with a comma between. Default: the upper half of nonMasqueradeCIDR.
	PodCIDR string `json:"podCIDR,omitempty"`
	// ServiceClusterIPRange is the range of Service addresses, or one of each IP family with a comma between. Default: the first eighth of nonMasqueradeCIDR, or under amazonvpc a range outside the VPC.
	ServiceClusterIPRange string `json:"serviceClusterIPRange,omitempty"`
	// ClusterDNSDomain is the suffix of Service names. Default cluster.local.
	ClusterDNSDomain string `json:"clusterDNSDomain,omitempty"`
	// Networking picks one pod network. Default builtin.
	Networking Networking `json:"networking,omitzero"`
	// EgressProxy sends the machines' outbound HTTP and HTTPS through a proxy.
	EgressProxy *EgressProxy `json:"egressProxy,omitempty"`

	// API says how the Kubernetes API is exposed.
	API API `json:"api,omitzero"`
	// MasterPublicName is the API's DNS name. Default api.CLUSTER.
	MasterPublicName string `json:"masterPublicName,omitempty"`
	// AdditionalSANs are more names and addresses for the API server's certificate.
	AdditionalSANs []string `json:"additionalSans,omitempty"`
	// DNSZone is the name or ID of the hosted zone that holds the API's records.
	DNSZone string `json:"dnsZone,omitempty"`
	// KubernetesAPIAccess lists the ranges that may reach the API.
	KubernetesAPIAccess []string `json:"kubernetesApiAccess,omitempty"`
	// SSHAccess lists the ranges that may reach port 22.
	SSHAccess []string `json:"sshAccess,omitempty"`
	// NodePortAccess lists the ranges that may reach NodePort Services.
	NodePortAccess []string `json:"nodePortAccess,omitempty"`
	// SSHKeyName names an existing EC2 key pair. An empty name means none.
	SSHKeyName *string `json:"sshKeyName,omitempty"`

	// OffsiteBackups copies each backup of etcd, encrypted and with all that a rebuild needs, to a second store.
	OffsiteBackups OffsiteBackups `json:"offsiteBackups,omitzero"`

	// Authorization picks how the API server authorizes requests. Default rbac.
	Authorization Authorization `json:"authorization,omitzero"`
	// EncryptionConfig encrypts resources as the secret `encryptionconfig` says. Secrets are encrypted without it too.
	EncryptionConfig bool `json:"encryptionConfig,omitempty"`
	// IAM shapes the cloud roles of machines and service accounts.
	IAM IAM `json:"iam,omitzero"`
	// AdditionalPolicies holds, by role (master, node, bastion), a JSON list of IAM statements to add.
	AdditionalPolicies map[string]string `json:"additionalPolicies,omitempty"`
	// ExternalPolicies holds, by role (master, node, bastion), the ARNs of policies to attach.
	ExternalPolicies map[string][]string `json:"externalPolicies,omitempty"`
	// ServiceAccountIssuerDiscovery publishes the keys that verify service-account tokens.
	ServiceAccountIssuerDiscovery *IssuerDiscovery `json:"serviceAccountIssuerDiscovery,omitempty"`

	// EtcdClusters are the etcd clusters: main, and optionally events.
	EtcdClusters []EtcdCluster `json:"etcdClusters,omitempty"`
	// KubeAPIServer holds kube-apiserver's flags in camel case, and extraArgs for any flag by its own name.
	KubeAPIServer Settings `json:"kubeAPIServer,omitzero"`
	// KubeControllerManager holds kube-controller-manager's flags in camel case, and extraArgs.
	KubeControllerManager Settings `json:"kubeControllerManager,omitzero"`
	// KubeScheduler holds kube-scheduler's flags in camel case, qps, burst and extraArgs.
	KubeScheduler Settings `json:"kubeScheduler,omitzero"`
	// KubeProxy holds kube-proxy's flags in camel case, and extraArgs. `enabled: false` leaves it out.
	KubeProxy Settings `json:"kubeProxy,omitzero"`
	// Kubelet holds the settings of every kubelet, config for any KubeletConfiguration field, and extraArgs.
	Kubelet Settings `json:"kubelet,omitzero"`
	// MasterKubelet is laid over kubelet on control-plane machines.
	MasterKubelet Settings `json:"masterKubelet,omitzero"`
	// Containerd configures the container runtime.
	Containerd Containerd `json:"containerd,omitzero"`

	// FileAssets are files to put on machines.
	FileAssets []FileAsset `json:"fileAssets,omitempty"`
	// Hooks are systemd units to run on machines.
	Hooks []Hook `json:"hooks,omitempty"`
	// SysctlParameters are kernel settings, each as key=value.
	SysctlParameters []string `json:"sysctlParameters,omitempty"`
	// KernelModules are kernel modules to load.
	KernelModules []string `json:"kernelModules,omitempty"`
	// Packages are operating system packages to install.
	Packages []string `json:"packages,omitempty"`
	// UpdatePolicy says whether machines upgrade their packages themselves (automatic) or not (external). Without it, the image decides.
	UpdatePolicy string `json:"updatePolicy,omitempty" enum:"automatic,external"`
	// NTP configures time sync.
	NTP NTP `json:"ntp,omitzero"`
	// Assets redirects downloads, for sites without the internet.
	Assets Assets `json:"assets,omitzero"`
	// RollingUpdate holds the defaults of every group's rollingUpdate.
	RollingUpdate RollingUpdate `json:"rollingUpdate,omitzero"`
	// WarmPool holds the defaults of warmPool for every group with the role Node or APIServer.
	WarmPool *WarmPool `json:"warmPool,omitempty"`

	// Addons are channels, manifests and Helm charts to keep applied.
	Addons []Addon `json:"addons,omitempty"`
	// AddonPatches change objects of the built-in addons.
	AddonPatches []AddonPatch `json:"addonPatches,omitempty"`
	// UnmanagedAddons names addons that Keelson would install, and leaves alone because the cluster has them from elsewhere.
	UnmanagedAddons []string `json:"unmanagedAddons,omitempty"`
	// KubeDNS configures CoreDNS.
	KubeDNS KubeDNS `json:"kubeDNS,omitzero"`
	// MetricsServer installs metrics-server when enabled.
	MetricsServer Settings `json:"metricsServer,omitzero"`
	// CertManager installs cert-manager when enabled.
	CertManager Settings `json:"certManager,omitzero"`
	// SnapshotController installs the CSI snapshot controller when enabled.
	SnapshotController Settings `json:"snapshotController,omitzero"`
	// ExternalDNS installs external-dns when its provider is external-dns.
	ExternalDNS Settings `json:"externalDns,omitzero"`
	// ClusterAutoscaler installs the cluster autoscaler when enabled.
	ClusterAutoscaler Settings `json:"clusterAutoscaler,omitzero"`
	// NodeProblemDetector installs node-problem-detector when enabled.
	NodeProblemDetector Settings `json:"nodeProblemDetector,omitzero"`
	// CloudControllerManager holds the cloud controller's image and its flags in camel case.
	CloudControllerManager Settings `json:"cloudControllerManager,omitzero"`
	// AWSLoadBalancerController installs the AWS load balancer controller when enabled.
	AWSLoadBalancerController Settings `json:"awsLoadBalancerController,omitzero"`
	// PodIdentityWebhook installs the webhook that gives pods their service account's role, when enabled.
	PodIdentityWebhook Settings `json:"podIdentityWebhook,omitzero"`
	// NodeTerminationHandler says which of the cloud's notices drain a node.
	NodeTerminationHandler NodeTerminationHandler `json:"nodeTerminationHandler,omitzero"`
}

// Authorization picks one way to authorize API requests.
type Authorization struct {
	// RBAC authorizes by Node and RBAC rules.
	RBAC *Empty `json:"rbac,omitempty"`
	// AlwaysAllow lets every authenticated request through.
	AlwaysAllow *Empty `json:"alwaysAllow,omitempty"`
}
