// Package nodeconfig holds what a machine is told to be: the boot file in its user-data,
// and its group's config in a revision. It is data only, with all defaults already applied.
package nodeconfig

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/protocol/iplist"
)

// Version is the format of a Config and a Boot.
const Version = 1

// Role says what a machine runs.
type Role string

// The roles.
const (
	ControlPlane Role = "ControlPlane"
	Worker       Role = "Node"
	APIServer    Role = "APIServer" // an API server without etcd
	Bastion      Role = "Bastion"   // no nodeup
)

// The ports of a control-plane machine and of the balancer.
const (
	APIPort       = 443
	ProtokubePort = 3988
)

// RollAnnotation is on a Node for as long as a roll has it out of service. It lists what the roll changed there.
const RollAnnotation = "keelson.dev/roll"

// MachineAnnotation is the ID of the machine that protokube last saw behind a Node.
const MachineAnnotation = "keelson.dev/machine"

// DigestLabel is on each static pod that nodeup writes.
const DigestLabel = "keelson.dev/digest"

// APIName returns the name by which every machine and host-network pod reaches the API.
// nodeup keeps it in /etc/hosts: loopback where an API server runs, else the cloud's balancer or the machine's own.
func APIName(cluster string) string { return "api.internal." + cluster }

// Config is one group's declared state, in sections by consumer.
// It names no revision, so equal configs in two revisions mean that nothing is to be done.
type Config struct {
	Version           int    `json:"version"`
	Cluster           string `json:"cluster"`
	Group             string `json:"group"`
	Role              Role   `json:"role"`
	KubernetesVersion string `json:"kubernetesVersion"` // without a leading v
	// Assets are those that the role needs, for each architecture that the group may launch.
	Assets              []asset.Asset `json:"assets"`
	CertificateLifetime time.Duration `json:"certificateLifetime"`

	Node       Node         `json:"node"`
	Host       Host         `json:"host"`
	Network    Network      `json:"network"`
	Containerd Containerd   `json:"containerd"`
	Kubelet    Kubelet      `json:"kubelet"`
	Control    *Control     `json:"control,omitempty"`
	Etcd       []EtcdMember `json:"etcd,omitempty"` // read by protokube
}

// EtcdVersion returns the version of etcd that the group runs, if it runs etcd.
func (c *Config) EtcdVersion() string {
	for _, a := range c.Assets {
		if a.Name == asset.Etcd {
			return a.Version
		}
	}
	return ""
}

// SecretRef names one stored value of a secret, which the machine fetches from protokube.
type SecretRef struct {
	Name string `json:"name"`
	ID   string `json:"id"`
}

// Node is what the machine's Node object carries. The kubelet registers with what it may set itself;
// protokube sets the rest, and makes later changes.
type Node struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []Taint           `json:"taints,omitempty"`
}

// Taint is a Kubernetes taint.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// Network is the cluster's addressing.
type Network struct {
	// Builtin turns on the bridge and VXLAN pod network.
	Builtin bool `json:"builtin,omitempty"`
	// AmazonVPC says that the pod network, the Amazon VPC CNI or Cilium in ENI mode, manages the machine's further interfaces.
	AmazonVPC bool `json:"amazonVPC,omitempty"`
	// Portmap says that another CNI may chain the portmap plugin, which runs the host's iptables.
	Portmap bool `json:"portmap,omitempty"`
	iplist.PodCIDRList
	// Delegated says that the cloud gives each machine a prefix for its pods, and routes it. The cluster then has no pod range.
	Delegated bool `json:"delegated,omitempty"`
	// ServiceCIDR has a range for each of the cluster's IP families, with a comma between, and the primary one first.
	ServiceCIDR string `json:"serviceCIDR"`
	// NonMasqueradeCIDR holds the destinations that see a pod's own address: at most one range of each family.
	NonMasqueradeCIDR string `json:"nonMasqueradeCIDR"`
	// Blocked lists the CIDRs that pods must not reach: the metadata service.
	Blocked []string `json:"blocked,omitempty"`
}

// Flags maps a flag's name, without dashes, to its values. It is given once for each value.
type Flags map[string][]string

// Args returns the flags as arguments, sorted by name.
func (f Flags) Args() []string {
	var args []string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		for _, value := range f[name] {
			args = append(args, "--"+name+"="+value)
		}
	}
	return args
}

// Kubelet holds the spec's settings, which nodeup lays over those that it derives from the host.
type Kubelet struct {
	Flags Flags `json:"flags,omitempty"`
	// Config holds top-level KubeletConfiguration fields.
	Config             map[string]json.RawMessage `json:"config,omitempty"`
	CredentialProvider *CredentialProvider        `json:"credentialProvider,omitempty"`
	// CloudAddresses leaves the Node's addresses to the cloud's controller, as --cloud-provider=external does. But if that
	// controller is slow to take the start-up taint away, protokube does. It is not set if Flags has that flag.
	CloudAddresses bool `json:"cloudAddresses,omitempty"`
}

// CredentialProvider is a program that the kubelet asks for the credentials of a cloud's registry.
type CredentialProvider struct {
	// Name is that of an asset.
	Name        string   `json:"name"`
	MatchImages []string `json:"matchImages"`
	Args        []string `json:"args,omitempty"`
	// Env holds variables for the program, beside the kubelet's own.
	Env map[string]string `json:"env,omitempty"`
}

// Containerd holds the runtime's settings.
type Containerd struct {
	SandboxImage    string              `json:"sandboxImage"`
	LogLevel        string              `json:"logLevel,omitempty"`
	RegistryMirrors map[string][]string `json:"registryMirrors,omitempty"`
	// ConfigAdditions maps a dotted TOML path to a JSON value.
	ConfigAdditions map[string]json.RawMessage `json:"configAdditions,omitempty"`
	ConfigOverride  string                     `json:"configOverride,omitempty"`
	// FromImage says that the programs, the unit and the config are the image's. Only SandboxImage and Credentials then apply, to nodeup's own pulls.
	FromImage bool `json:"fromImage,omitempty"`
	// Credentials is a Docker config.json.
	Credentials *SecretRef `json:"credentials,omitempty"`
}

// Control holds the static pods. A machine with the role APIServer has only the first.
type Control struct {
	APIServer         Component  `json:"apiServer"`
	ControllerManager *Component `json:"controllerManager,omitempty"`
	Scheduler         *Component `json:"scheduler,omitempty"`
	// SANs are the API's names and addresses from the spec. protokube adds the machine's and the balancer's.
	SANs       []string  `json:"sans"`
	Encryption SecretRef `json:"encryption"`
}

// Component is one static pod. nodeup supplies the flags that name its own files and the machine's
// address; Flags has all others, and wins.
type Component struct {
	Image    string            `json:"image"`
	Flags    Flags             `json:"flags,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	Requests map[string]string `json:"requests,omitempty"`
	Limits   map[string]string `json:"limits,omitempty"`
	// Annotations go on its pod.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Config holds top-level fields of the component's config file, if it has one.
	Config map[string]json.RawMessage `json:"config,omitempty"`
}

// EtcdMember is how this group's machine runs its member of one etcd cluster.
type EtcdMember struct {
	Cluster     string            `json:"cluster"`
	Name        string            `json:"name"`
	Env         map[string]string `json:"env,omitempty"`
	CPUMillis   int64             `json:"cpuMillis,omitempty"`
	MemoryBytes int64             `json:"memoryBytes,omitempty"`
}

// EtcdDomain ends the names of etcd's members. No DNS server knows it.
const EtcdDomain = ".etcd.keelson.internal"

// EtcdName returns the name by which a machine with the role APIServer reaches a member.
// nodeup keeps it in /etc/hosts, so the member can move to another machine without a restart of the API server.
func EtcdName(cluster, member string) string { return member + "." + cluster + EtcdDomain }

// EtcdPorts returns the client and peer ports of an etcd cluster: main or events.
func EtcdPorts(cluster string) (client, peer int) {
	if cluster == "events" {
		return 4002, 2381
	}
	return 4001, 2380
}
