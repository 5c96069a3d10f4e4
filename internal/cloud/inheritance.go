package cloud

import (
	"context"
	"slices"

	"github.com/keelson/keelson/internal/engine"
)

// Inherited is the Fingerprint of a machine that another tool launched, and that has no nodeup.
const Inherited = "inherited"

// Stage says how far a cluster has passed from another tool's hands into Keelson's.
type Stage string

// The stages. A cluster that is wholly Keelson's has none.
const (
	// Borrowed means that the other tool can still have it back: resources are added to, and none is changed or removed.
	Borrowed Stage = "Borrowed"
	// Returning takes away all that was added meanwhile.
	Returning Stage = "Returning"
	// Committed means that the resources are Keelson's, and keep what the other tool's workers and controllers need.
	Committed Stage = "Committed"
	// Clearing removes that too.
	Clearing Stage = "Clearing"
)

// Reversible reports whether nothing of the other tool's may be lost yet.
func (s Stage) Reversible() bool { return s == Borrowed || s == Returning }

// Inheritance is what a cluster has from the tool that made it. Once its Stage is empty, only Names is left.
type Inheritance struct {
	// Names holds those that resources have in place of the ones that Keelson would give them.
	Names map[engine.ID]string `json:"names,omitempty"`
	Stage Stage                `json:"stage,omitempty"`
	// Claims holds the other tool's resources, by their kind, a slash and the cloud's ID. They count as the cluster's without a tag.
	Claims map[string]Claim `json:"claims,omitempty"`
	// Switched lists the groups that launch Keelson's template while the cluster is Borrowed.
	Switched []string `json:"switched,omitempty"`
	// Joining says that the balancer then leads to protokube, and no longer to what admits the other tool's workers.
	Joining bool `json:"joining,omitempty"`
	// HeldNames are DNS names that the other tool's controller still writes.
	HeldNames []string `json:"heldNames,omitempty"`
}

// Claim is one resource of the other tool's.
type Claim struct {
	// Key is that of the resource which it serves as. One that has no use is a Leftover, and goes when the cluster is cleared.
	Key      string `json:"key"`
	Leftover bool   `json:"leftover,omitempty"`
	// Tags are those that it counts as having.
	Tags map[string]string `json:"tags,omitempty"`
	// Displaced holds, by name, the settings that Keelson overrides while the cluster is Borrowed.
	Displaced map[string]string `json:"displaced,omitempty"`
}

// Switches reports whether a group launches Keelson's template.
func (i Inheritance) Switches(group string) bool {
	return !i.Stage.Reversible() || i.Stage == Borrowed && slices.Contains(i.Switched, group)
}

// Adopter is a cloud that can take over a cluster of kOps'.
type Adopter interface {
	// Survey finds that cluster's resources. It changes nothing.
	Survey(ctx context.Context, model Model) (Survey, error)
	// Enlist lets an inherited machine join. With a fingerprint it then counts as launched from that. It may be repeated.
	Enlist(ctx context.Context, machine Machine, fingerprint string) error
}

// Survey is what an Adopter found.
type Survey struct {
	Inheritance
	// Volumes are etcd's, each with the group of its holder.
	Volumes   []Volume
	Obstacles []Obstacle
}

// Obstacle keeps a cluster from being adopted.
type Obstacle struct {
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`
}
