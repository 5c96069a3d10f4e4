package state

import (
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/cloud"
)

// Adoption is the part of a Record that a cluster has if it was kOps'. Only keelson writes it.
type Adoption struct {
	cloud.Inheritance
	// Etcd holds the layout of each etcd cluster's first generation.
	Etcd map[string]EtcdLayout `json:"etcd,omitempty"`
	// Annotations go on the API servers' pods, for kOps' DNS controller.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Fingerprints holds, by group, that of the machines which kOps launched.
	Fingerprints map[string]string `json:"fingerprints,omitempty"`
	// Config is the digest of the kOps spec that was imported, and Imported says that all else was too.
	Config   string `json:"config,omitempty"`
	Imported bool   `json:"imported,omitempty"`
	// Aborting is set from the first step back to kOps.
	Aborting bool `json:"aborting,omitempty"`
	// Replacing is the machine that is on its way out, and Drained says that its pods have left.
	Replacing string `json:"replacing,omitempty"`
	Drained   bool   `json:"drained,omitempty"`
	// Repointed is when the held names were seen to lead to the balancer.
	Repointed time.Time `json:"repointed,omitzero"`
}

// Inheritance returns what the cluster has from kOps, which for most clusters is nothing.
func (r *Record) Inheritance() cloud.Inheritance {
	if r == nil || r.Adoption == nil {
		return cloud.Inheritance{}
	}
	return r.Adoption.Inheritance
}

// EtcdLayout describes the first generation of an etcd cluster that etcd-manager formed. Later generations are Keelson's own.
type EtcdLayout struct {
	// A member's name in etcd is Prefix and its name in the spec. With Domain after it, that is its host name too.
	Prefix string `json:"prefix"`
	Domain string `json:"domain"`
	// Volumes are the IDs of those that etcd-manager formatted.
	Volumes []string `json:"volumes"`
	// Shared is set while etcd-manager runs other members, or may get these back. The membership and the volumes' layout then
	// stay as they are, and peers' certificates come from the CA with the common name PeerCA.
	Shared bool   `json:"shared,omitempty"`
	PeerCA string `json:"peerCA,omitempty"`
}

// Has reports whether a volume is one of the layout's. l may be nil.
func (l *EtcdLayout) Has(volumeID string) bool {
	return l != nil && slices.Contains(l.Volumes, volumeID)
}

// IsShared is false for a nil layout.
func (l *EtcdLayout) IsShared() bool { return l != nil && l.Shared }

// kopsBackups is where etcd-manager keeps its backups, and the marker without which it would form an empty cluster. No UID is "etcd".
const kopsBackups = BackupsPrefix + "etcd/"

// KopsPaths lists what kOps has in a cluster's folder, but for its backups.
func KopsPaths() Paths {
	return Paths{
		"config", "cluster-completed.spec", "cluster.spec", "kops-version.txt", "instancegroup/", "igconfig/", "pki/", "secrets/",
		"manifests/", "addons/", "clusteraddons/",
	}
}

// IsKops reports whether a key in a cluster's folder is kOps'. Keelson's layouts leave those where they are.
func IsKops(key string) bool { return KopsPaths().Contains(key) || strings.HasPrefix(key, kopsBackups) }

// IsKeelsons reports whether a key in a cluster's folder is one that Keelson's programs write.
func IsKeelsons(key string) bool {
	own := Paths{
		AssetsPrefix, HistoryPrefix, AssignmentsKey, OutputsKey, RollKey, UsersKey, EnrolmentKey, HandoverKey, LockKey, "outcomes.json", "etcd/",
	}
	return isPrivate(key) || own.Contains(key) || ControlPlaneWrites("").Contains(key)
}
