package cloud

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson/pkg/spec"
)

// Description is all that keelson knows of a cloud without calling it.
//
// A field is named by its path without indexes: spec.A.B in a Cluster, and group.A.B in an InstanceGroup's spec.
// A field that any cloud honours is unsupported on each cloud that neither honours nor ignores it.
// A field that no cloud lists means the same on all.
type Description struct {
	// Fields are honoured, and a change to them needs no new machine.
	Fields []string
	// LaunchFields are honoured, and only a new machine takes them on. They make up a group's fingerprint, so adding
	// one that existing specs set replaces those clusters' machines.
	LaunchFields []string
	// Addons are the honoured fields that configure the cloud's own addons, with the settings that each takes.
	Addons map[string][]Key
	// Ignored are fields of other clouds, with all under them, that only draw a warning here.
	// List one only if it names something of another cloud, such as a KMS key's ARN, that can mean nothing here.
	Ignored []string

	Defaults Defaults
	// Flags are the cloud's own flags of `create cluster`.
	Flags []Flag

	// IPv6 says how pods and Services can have IPv6 addresses.
	IPv6 IPv6Mode
	// Lacks names the parts that Keelson must do without.
	Lacks Lacks
	// Drivers are the cloud's names in the addons that serve many clouds.
	Drivers Drivers
	// Provisions says that the cloud makes a balancer for a Service and a disk for a claim.
	Provisions bool
	// Adopts says that its Infra has an Adopter.
	Adopts bool
	// RetypesVolumes says that an existing volume can be given another type.
	RetypesVolumes bool
	// Revive is set if the cloud is a process on this computer. It restarts that process, if the cluster has one and it has died.
	Revive func(ctx context.Context, name, uid string)
}

// Lacks holds the parts that a cloud need not have.
type Lacks struct {
	// Surge: a group cannot have a machine beyond its size. Fleet.Surge is then only asked to lower a count.
	Surge bool
	// Disks: no volume can move between machines, so etcd's data lies in a directory on each. The cloud ignores
	// Model.Volumes, leaves Outputs.Volumes empty, and its Control has no Disks.
	Disks bool
	// Balancer: the control-plane machines are called at their own addresses, which Fleet.Groups must give as soon as
	// the resources have run. The cloud leaves the balancer's fields of Outputs empty, and honours FieldsWithoutBalancer.
	Balancer bool
	// Launch: the machines exist already, and each group lists its own in hosts. Each Machine then has its Host.
	Launch bool
	// Store: machines cannot reach the state store. Each control-plane machine keeps a replica, which keelson
	// writes to when it runs. The cloud is a state.Enroller, and its AssetsURL is wire.AssetsURL.
	Store bool
}

// Honoured lists the fields that the cloud acts on, and the settings of its addons.
func (d Description) Honoured() []string {
	paths := slices.Concat(d.Fields, d.LaunchFields)
	for _, path := range slices.Sorted(maps.Keys(d.Addons)) {
		paths = append(paths, path)
		for _, key := range d.Addons[path] {
			paths = append(paths, path+"."+key.Name)
		}
	}
	return paths
}

// Honours reports whether the cloud acts on a field that not every cloud need have.
func (d Description) Honours(path string) bool { return slices.Contains(d.Honoured(), path) }

// Ignores reports whether the field, or one above it, is among the ignored.
func (d Description) Ignores(path string) bool {
	return slices.ContainsFunc(d.Ignored, func(ignored string) bool { return strings.HasPrefix(path+".", ignored+".") })
}

// Under returns the paths of a field's children, which have white space between them.
func Under(parent, children string) (paths []string) {
	for child := range strings.FieldsSeq(children) {
		paths = append(paths, parent+"."+child)
	}
	return paths
}

// Key is a setting of an addon.
type Key struct {
	Name string
	Type KeyType
}

// KeyType is the type of a setting's value.
type KeyType string

// The types of setting.
const (
	Bool     KeyType = "bool"
	Int      KeyType = "int"
	String   KeyType = "string"
	Quantity KeyType = "quantity"
	Duration KeyType = "duration"
	List     KeyType = "list"
	Map      KeyType = "map"
	Env      KeyType = "env" // a list of names and values
	Any      KeyType = "any"
)

// ChartKeys returns an addon's own settings, followed by those that every addon from a chart has.
func ChartKeys(own ...Key) []Key {
	return append(own, Key{"chartVersion", String}, Key{"values", Any})
}

// Defaults are what a new spec starts with.
type Defaults struct {
	// ZonePattern is a regular expression that matches the cloud's zones, so that --cloud can be left out.
	ZonePattern string
	// Zones, if set, let --zones be left out.
	Zones []string
	// NominalZones says that a zone is only a label. Groups are then not named for zones, and the workers are one group.
	NominalZones bool
	// NetworkCIDR is the range that is divided among the zones.
	NetworkCIDR string
	// SubnetCIDR, if set, gives the cluster one subnet for its whole region instead.
	SubnetCIDR string
	// MachineType and BastionMachineType are empty if the cloud has no default type.
	MachineType, BastionMachineType string
	// RootVolumeSizes, if set, are written into new groups. A group without one keeps the cloud's own default, which cannot change.
	RootVolumeSizes map[spec.Role]int
	// Prebuilt says that the cloud prefers the versions of Kubernetes that need no compiling, although they are older.
	Prebuilt bool
	// ARMMachineType is some type with ARM processors, on a cloud where those need another image.
	ARMMachineType string
	// Image returns the image that suits a machine type.
	Image func(machineType string) string
}

// Flag is a flag of `create cluster`.
type Flag struct {
	Name, Usage string
	// Switch marks a flag that needs no value. Set then gets "true" or "false".
	Switch bool
	// Set writes the value of a flag that was given into the new cluster.
	Set func(cluster *spec.Cluster, value string) error
}

// Drivers holds the names by which addons know a cloud. An addon cannot work on a cloud whose name for it is empty.
type Drivers struct {
	Autoscaler  string // cluster-autoscaler's cloudProvider
	ExternalDNS string // external-dns's provider
}

// DNSOwner returns the name under which a cluster's external-dns owns its records. It is the one that kOps gives it.
func DNSOwner(cluster string) string { return "kops-" + cluster }
