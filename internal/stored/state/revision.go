package state

import (
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/pins"
	"github.com/keelson/keelson/pkg/spec"
)

// Revision is a spec, compiled. Publishing one moves no machine.
type Revision struct {
	Version int       `json:"version"`
	Number  int       `json:"number"`
	Created time.Time `json:"created"`
	Author  string    `json:"author"`
	// Previous is the revision that was published before it, and Changes names the fields that differ from that one.
	Previous int      `json:"previous,omitempty"`
	Changes  []string `json:"changes,omitempty"`
	// Restores is the earlier revision whose content it has, if a rollback published it.
	Restores int `json:"restores,omitempty"`
	// Documents is the spec that it came from, as the user wrote it.
	Documents string `json:"documents"`

	// Cluster is the completed spec.
	Cluster *spec.Cluster    `json:"cluster"`
	Groups  map[string]Group `json:"groups"`
	SSHKeys []string         `json:"sshKeys,omitempty"`
	Etcd    []EtcdCluster    `json:"etcd"`
	// Pins are what later updates keep. A revision of the first release has none.
	Pins *pins.Set `json:"pins,omitempty"`
	// Addons holds the bootstrap channel, "channel.yaml", and its manifests.
	Addons map[string][]byte `json:"addons"`
	// Channels are the locations of further channels, which protokube reads for itself.
	Channels []string `json:"channels,omitempty"`
	// Tokens is set while the API servers have other issuers or audiences than the spec gives them.
	Tokens *Tokens `json:"tokens,omitempty"`
	// Layout is the newest layout of the store that its protokube reads. The first release's reads only the flat one, and has none.
	Layout int `json:"layout,omitempty"`
	// Shown is nil if the addons were not rendered for viewers.
	Shown *Shown `json:"shown,omitempty"`
}

// Group is one instance group in a revision.
type Group struct {
	cloud.Group
	// Machine holds, by path, the fields that Fingerprint is a digest of.
	Machine map[string]string `json:"machine"`
	// Config is nil for a bastion.
	Config *nodeconfig.Config `json:"config,omitempty"`
}

// Versions are those of a group's programs that may move only in order, and after a backup.
type Versions struct{ Kubernetes, Etcd string }

// Versions returns what the group runs. A bastion runs neither.
func (g Group) Versions() Versions {
	if g.Config == nil {
		return Versions{}
	}
	return Versions{g.Config.KubernetesVersion, g.Config.EtcdVersion()}
}

// EtcdCluster is the membership and the backups that are wanted. protokube follows the published revision in these.
type EtcdCluster struct {
	Name string `json:"name"`
	// Members maps each member's name to its group.
	Members             map[string]string `json:"members"`
	BackupInterval      time.Duration     `json:"backupInterval"`
	BackupRetentionDays int               `json:"backupRetentionDays"`
	// BackupRetentionHours is zero for the default.
	BackupRetentionHours int `json:"backupRetentionHours,omitempty"`
	// Layout is set if etcd-manager formed it.
	Layout *EtcdLayout `json:"layout,omitempty"`
}

// Assignments says which revision is in force where. Only keelson writes it.
type Assignments struct {
	Version int `json:"version"`
	// Published is the current revision: addons, etcd's membership and the groups' sizes follow it.
	Published int `json:"published"`
	// AddonsHeld is, during an upgrade of Kubernetes, the revision from before it. See AddonsInForce.
	AddonsHeld int `json:"addonsHeld,omitempty"`
	// Launch maps a group to the revision that its new machines get. A group that the spec no longer has
	// stays here, and in the cloud, until a roll has emptied it.
	Launch map[string]int `json:"launch"`
	// Rolled maps a group to the revision that a roll last took it to. A failed roll takes it no further back.
	Rolled map[string]int `json:"rolled,omitempty"`
	// Targets maps a machine's ID to its target. A machine without one stays on the revision that it joined with.
	Targets map[string]wire.Target `json:"targets,omitempty"`
}
