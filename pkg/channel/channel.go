// Package channel defines the addon channel file. It is kOps' format with three more
// fields on an addon: dependsOn, recreate and removeData.
package channel

// Kind is the kind of a channel file. Any other file is a plain manifest.
const Kind = "Addons"

// FileName is the name of the channel file among the files of a revision.
const FileName = "channel.yaml"

// NodesPerReplica is an annotation for a Deployment in a manifest. The Deployment is given one
// replica for that many nodes, and never fewer than its spec.replicas.
const NodesPerReplica = "keelson.dev/nodes-per-replica"

// Addons is a channel file.
type Addons struct {
	// APIVersion may be absent and is not interpreted.
	APIVersion string   `json:"apiVersion,omitempty" yaml:"apiVersion,omitempty"`
	Kind       string   `json:"kind" yaml:"kind"`
	Metadata   Metadata `json:"metadata" yaml:"metadata"`
	Spec       Spec     `json:"spec" yaml:"spec"`
}

// Metadata names a channel.
type Metadata struct {
	// Name is the name of each addon that has none.
	Name string `json:"name,omitempty" yaml:"name,omitempty"`
}

// Spec lists a channel's addons.
type Spec struct {
	Addons []Addon `json:"addons" yaml:"addons"`
}

// Addon is one entry of a channel. Among the entries of one name that fit the cluster's
// Kubernetes version, the highest Version wins, and otherwise the last.
type Addon struct {
	Name string `json:"name,omitempty" yaml:"name,omitempty"`
	// Namespace holds the addon's annotation and the objects that name no namespace. The default is kube-system.
	Namespace string `json:"namespace,omitempty" yaml:"namespace,omitempty"`
	// Manifest is a URL, or a path relative to the channel file.
	Manifest string `json:"manifest" yaml:"manifest"`
	// ManifestHash and ID are recorded for kOps. What is applied is decided by content.
	ManifestHash string `json:"manifestHash,omitempty" yaml:"manifestHash,omitempty"`
	ID           string `json:"id,omitempty" yaml:"id,omitempty"`
	Version      string `json:"version,omitempty" yaml:"version,omitempty"`
	// KubernetesVersion is a range, such as ">=1.30.0 <1.36.0".
	KubernetesVersion string `json:"kubernetesVersion,omitempty" yaml:"kubernetesVersion,omitempty"`
	// Selector has no effect, as in kOps.
	Selector map[string]string `json:"selector,omitempty" yaml:"selector,omitempty"`
	// NeedsRollingUpdate names the nodes to mark for replacement when an installed addon changes.
	NeedsRollingUpdate Nodes `json:"needsRollingUpdate,omitempty" yaml:"needsRollingUpdate,omitempty"`
	// NeedsPKI asks for a CA in the Secret NAME-ca and a cert-manager Issuer NAME, both in kube-system.
	NeedsPKI bool   `json:"needsPKI,omitempty" yaml:"needsPKI,omitempty"`
	Prune    *Prune `json:"prune,omitempty" yaml:"prune,omitempty"`
	// DependsOn names the addons that must be applied first.
	DependsOn []string `json:"dependsOn,omitempty" yaml:"dependsOn,omitempty"`
	// Recreate allows deleting and creating an object in order to change an immutable field.
	Recreate bool `json:"recreate,omitempty" yaml:"recreate,omitempty"`
	// RemoveData allows deleting the addon's CRDs, Namespaces, PersistentVolumes and claims.
	RemoveData bool `json:"removeData,omitempty" yaml:"removeData,omitempty"`
}

// Nodes is a set of nodes.
type Nodes string

// The values of NeedsRollingUpdate.
const (
	AllNodes     Nodes = "all"
	ControlPlane Nodes = "control-plane"
	Workers      Nodes = "workers"
)

// Prune finds objects that an earlier tool applied for the addon, and that no inventory lists.
type Prune struct {
	Kinds []PruneKind `json:"kinds,omitempty" yaml:"kinds,omitempty"`
}

// PruneKind selects objects of one kind, in all namespaces unless some are listed.
type PruneKind struct {
	Group         string   `json:"group,omitempty" yaml:"group,omitempty"`
	Kind          string   `json:"kind" yaml:"kind"`
	Namespaces    []string `json:"namespaces,omitempty" yaml:"namespaces,omitempty"`
	LabelSelector string   `json:"labelSelector,omitempty" yaml:"labelSelector,omitempty"`
	FieldSelector string   `json:"fieldSelector,omitempty" yaml:"fieldSelector,omitempty"`
}
