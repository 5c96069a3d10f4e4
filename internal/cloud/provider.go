package cloud

import (
	"context"
	"io"
	"maps"
	"net"
	"net/netip"
	"path"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/protocol/sshclient"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/pins"
	"github.com/keelson/keelson/pkg/spec"
)

// Provider is a cloud as keelson sees it.
type Provider interface {
	// Describe says what the cloud offers. It uses no network.
	Describe() Description
	// Complete fills in the cloud's defaults and checks its limits. It uses no network.
	Complete(cluster *spec.Cluster, groups []*spec.InstanceGroup) FieldErrors
	// Connect opens one cluster's part of the cloud, and creates nothing.
	Connect(ctx context.Context, ref Ref) (Infra, error)
}

// Providers holds the clouds, by the name that a spec gives them.
type Providers map[string]Provider

// Names returns the values that cloudProvider takes, sorted.
func (p Providers) Names() []string { return slices.Sorted(maps.Keys(p)) }

// Describe describes the named cloud. One that does not exist offers nothing.
func (p Providers) Describe(name string) Description {
	if provider := p[name]; provider != nil {
		return provider.Describe()
	}
	return Description{}
}

// Ref identifies a cluster.
type Ref struct {
	Name string
	UID  string
	// StoreURL is the cluster's own part of the store: the store's URL or absolute path, a slash and the name.
	StoreURL string
	// Spec is completed.
	Spec *spec.Cluster
	// Inherited is what the cluster has from the tool that made it.
	Inherited Inheritance
	// Pins picks the versions of the cloud's own charts and images. It may be nil.
	Pins *pins.Chooser
	// Progress takes lines for the operator.
	Progress io.Writer
	// SSH logs in to hosts as the command line says.
	SSH *sshclient.Dialer
}

// Infra is one cluster's resources in a cloud.
type Infra interface {
	// Platform says what machines must know to run in this cloud. It changes nothing.
	Platform(ctx context.Context) (Platform, error)
	// Image resolves a group's image, which may be an alias.
	Image(ctx context.Context, group *spec.InstanceGroup) (Image, error)
	// Resources returns what is wanted. They grow groups but never remove a machine: a group's count
	// becomes at least Min, and a count above Max is left for a roll to lower.
	Resources(ctx context.Context, model Model) ([]engine.Resource, error)
	// Owned lists all that is proved to be the cluster's, or fails.
	Owned(ctx context.Context) ([]Owned, error)
	// Outputs reads what the cloud has chosen so far. What does not exist yet is empty.
	Outputs(ctx context.Context) (Outputs, error)
	// Capabilities returns the operations that not every cloud has.
	Capabilities() Capabilities
	Fleet
}

// Capabilities are the operations that not every cloud has. Each is nil on a cloud that has no need of it.
type Capabilities struct {
	// Preflight returns the checks that can tell beforehand whether the cluster can be built. It calls nothing itself.
	Preflight func(Intent) []Check
	// Exposure says what others can reach once the model's resources exist. It changes nothing.
	Exposure func(ctx context.Context, model Model) (Exposure, error)
	// Unwanted is a cheaper or safer way than Owned to what an update should remove.
	Unwanted func(ctx context.Context, wanted map[engine.ID]bool) ([]Owned, error)
	// PublishKeys tells a cloud that verifies service-account tokens which keys are trusted.
	PublishKeys func(ctx context.Context) error
	// Start brings up the machines that the resources have only recorded, once the outputs are stored.
	// One that fails stops no other, and gives a NotStartedError.
	Start func(ctx context.Context) error
	// Balancer is set if the cloud's balancers take time to follow its groups.
	Balancer Balancer
	// Adopter is set if the cloud can take over a cluster of kOps'.
	Adopter Adopter
	// Vet refuses a model that Resources would, before the spec and the revision are stored. It changes nothing.
	Vet func(ctx context.Context, model Model) error
	// Tunnel is set if keelson cannot dial machines by their addresses.
	Tunnel Tunnel
	// SSHTarget says how to log in to a machine. Nil means at its address, as its image's usual user.
	SSHTarget func(Machine) sshclient.Target
	// SSHUser returns an image's usual user, whom the cluster's SSH keys log in as.
	SSHUser func(ctx context.Context, image Image) (string, error)
	// Bastion returns the name of the balancer in front of the bastions, or "" if there is none.
	Bastion func(ctx context.Context) (string, error)
	// Bake is set if keelson itself can make a machine image.
	Bake func(ctx context.Context, b Baking) error
	// CommandLine is set if machines are on this computer. It returns a command that runs args in one, as root and without SSH.
	CommandLine func(ctx context.Context, machine Machine, terminal bool, args []string) ([]string, error)
}

// Baking is an image to make in Dir, by running Script in a copy of the image with the ID Image.
type Baking struct {
	Image, Dir string
	Script     []byte
	// Assets are what the script would download, and Open reads one.
	Assets []asset.Asset
	Open   func(asset.Asset) (io.ReadCloser, error)
}

// Tunnel connects to a TCP port of a machine. The connection lasts no longer than the context.
type Tunnel func(ctx context.Context, machine Machine, port int) (net.Conn, error)

// Platform is what a cloud contributes to user-data and node configs.
type Platform struct {
	// Settings, AssetsURL and StoreURL go into the boot file.
	Settings  map[string]string
	AssetsURL string
	StoreURL  string
	// Fetch is the body of a shell function that saves the URL "$1", which is under AssetsURL,
	// as the file "$2", with sh and curl alone. If protokube serves AssetsURL it is empty, and user-data is the bare boot file.
	Fetch string
	// BundleURL, if set, serves the cache's assets by digest: the cloud needs no upstream and no registry.
	// If it is AssetsURL, an update copies them to the store, for machines that keelson has not built.
	BundleURL string
	// MetadataCIDRs are kept from pods.
	MetadataCIDRs []string
	// Issuer, if set, is the public URL under which the cloud publishes the service-account keys.
	Issuer string
	// TimeServers are the cloud's own.
	TimeServers []string
	// CredentialProvider, if set, lets the kubelet pull from the cloud's own registry.
	CredentialProvider *nodeconfig.CredentialProvider
	// CloudAddresses says that one of the Addons is a controller that writes the Nodes' addresses.
	CloudAddresses bool
	// Addons are the cloud's own, such as its controller manager and its disk driver.
	Addons []Addon
}

// BundleInStore reports whether machines take the whole bundle from the store.
func (p Platform) BundleInStore() bool { return p.BundleURL != "" && p.BundleURL == p.AssetsURL }

// Addon is an addon that Keelson picks: a pinned chart, a manifest, or both. One with neither
// gives values to the spec's addon of that name, such as the groups for cluster-autoscaler.
type Addon struct {
	// Addon names it and its chart, if any. Its Manifest is not used.
	spec.Addon
	// Objects is a YAML or JSON manifest.
	Objects []byte
	// Patches change what the chart has no value for.
	Patches []spec.AddonPatch
}

// Image is a machine image, pinned.
type Image struct {
	ID   string `json:"id"`
	Arch string `json:"arch"`
	// Variant is set if one architecture has machines that cannot boot each other's images.
	Variant string `json:"variant,omitempty"`
	// MaxPods, if set, is all that the group's machine type has addresses for.
	MaxPods int `json:"maxPods,omitempty"`
	// NVIDIA says that each of the group's machine types has NVIDIA's GPUs. It is set only if the cluster's spec asks.
	NVIDIA bool `json:"nvidia,omitempty"`
}

// Kind names the machines that can boot the image: its architecture, and its variant if it has one.
func (i Image) Kind() string { return path.Join(i.Arch, i.Variant) }

// Model is what should exist.
type Model struct {
	Groups  []Group
	Volumes []VolumeSpec
	SSHKeys []string
}

// Has reports whether any group has the role.
func (m Model) Has(role nodeconfig.Role) bool {
	return slices.ContainsFunc(m.Groups, func(g Group) bool { return g.Role == role })
}

// Group is a set of like machines that the cloud keeps at its size.
type Group struct {
	Name string          `json:"name"`
	Role nodeconfig.Role `json:"role"`
	Min  int             `json:"min"`
	Max  int             `json:"max"`
	// Hosts are the machines of a cloud that launches none. Like the sizes, they follow the published revision.
	Hosts []spec.Host `json:"hosts,omitempty"`
	// Spec is completed.
	Spec     *spec.InstanceGroup `json:"spec"`
	Image    Image               `json:"image"`
	UserData []byte              `json:"userData,omitempty"`
	// Fingerprint is a digest of the fields that only a new machine can take on.
	// Each machine is marked with the one that it was launched from.
	Fingerprint string `json:"fingerprint"`
}

// AutoRepaired reports whether the control plane must be allowed to replace the group's machines.
func (g Group) AutoRepaired() bool {
	return g.Role == nodeconfig.Worker && g.Spec != nil && g.Spec.Spec.AutoRepair
}

// VolumeSpec is one etcd member's disk. It lies in the zone of the member's group.
type VolumeSpec struct {
	Etcd   string
	Member spec.EtcdMember
}

// Owned is something of the cluster's that exists. If it is wanted, a resource has the same ID.
type Owned struct {
	ID engine.ID `json:"id"`
	// Uses lists what cannot be removed while this exists.
	Uses []engine.ID `json:"-"`
	// Proof says why it is the cluster's.
	Proof string `json:"proof"`
	// Indirect marks what the cluster's controllers made. Only deleting the cluster removes it.
	Indirect bool `json:"indirect,omitempty"`
	// Keep, if set, is the reason why deleting the cluster leaves it.
	Keep string `json:"keep,omitempty"`
	// UserData marks a volume that holds users' data. It is kept unless the operator says otherwise.
	UserData bool `json:"userData,omitempty"`
	// Remove returns once it is gone. It may be repeated.
	Remove func(ctx context.Context) error `json:"-"`
}

// Outputs are the values that the cloud chose.
type Outputs struct {
	// API and Protokube are the balancer's host and port as keelson reaches them.
	API       string `json:"api,omitempty"`
	Protokube string `json:"protokube,omitempty"`
	// Internal is the balancer's address or name as machines reach it.
	Internal string `json:"internal,omitempty"`
	// Join, if set, is where machines reach protokube in place of Internal.
	Join string `json:"join,omitempty"`
	// ControlPlane is set only without a balancer: the control-plane machines' addresses as machines reach them.
	// Hosts are the same as keelson reaches them. API, Protokube and Internal then name the first of them.
	ControlPlane iplist.List `json:"controlPlane,omitzero"`
	Hosts        iplist.List `json:"hosts,omitzero"`
	// Network holds the ranges of the cluster's network, on a cloud that has public addresses.
	// protokube serves only admins from outside them.
	Network []netip.Prefix `json:"network,omitempty"`
	// Volumes are etcd's. Only their IDs, etcd clusters, members and groups are set.
	Volumes []Volume `json:"volumes,omitempty"`
}

// Fleet is the cluster's machines, for rolls and diagnosis.
type Fleet interface {
	Groups(ctx context.Context) ([]GroupStatus, error)
	// Surge sets how many machines a group should have, beyond its maximum if need be.
	// It removes none, so the count is never below the number of live machines. It may be repeated.
	Surge(ctx context.Context, group string, count int) error
	// Remove terminates a machine. With shrink its group's count goes down by one; without,
	// the group replaces it. For a machine that is gone or going it does nothing.
	Remove(ctx context.Context, machine Machine, shrink bool) error
	// Console returns the end of a machine's console output.
	Console(ctx context.Context, machine Machine) ([]byte, error)
}

// GroupStatus is a group as it is now.
type GroupStatus struct {
	Name     string          `json:"name"`
	Role     nodeconfig.Role `json:"role"`
	Min      int             `json:"min"`
	Max      int             `json:"max"`
	Desired  int             `json:"desired"`
	Machines []Machine       `json:"machines"`
	// LaunchError holds the cloud's words while it fails to launch a machine.
	LaunchError      string    `json:"launchError,omitempty"`
	LaunchErrorSince time.Time `json:"launchErrorSince,omitzero"`
}
