// Package state is the layout of a cluster in the store: its spec, keys, revisions, assignments and locks.
package state

import (
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/pins"
	"github.com/keelson/keelson/internal/stored/store"
)

// The prefixes and keys under a cluster's name.
const (
	// RecordKey is also the format marker: a cluster without it is not Keelson's.
	RecordKey = "keelson.json"
	// AssetsPrefix is the only prefix that a worker may read.
	AssetsPrefix    = "assets/"
	RevisionsPrefix = "revisions/"
	ReportsPrefix   = "reports/"
	// FilesPrefix holds, by digest, the files that the spec's addons name by path.
	FilesPrefix = "files/"
	// BackupsPrefix holds a folder per cluster UID, and outlives the cluster.
	BackupsPrefix = "backups/"
)

// Cluster is one cluster's part of the store.
type Cluster struct {
	// Store holds each of the cluster's objects under its key, wherever the layout has it: see Place.
	Store store.Store

	folder *folder
}

// Through returns the cluster with a wrapper of its Store in that one's place. A Cluster that is made
// of the wrapper alone would know nothing of its layout: it would keep no views, and take a viewer for an operator.
func (c Cluster) Through(wrapper store.Store) Cluster { return Cluster{wrapper, c.folder} }

// Open returns the named cluster's part of a whole store.
func Open(root store.Store, name string) Cluster { return In(store.Under(root, name)) }

// In is Open for a store that is the cluster's folder. A caller who may not read the private objects gets their views.
func In(raw store.Store) Cluster {
	f := &folder{raw: raw, mayView: true}
	return Cluster{f, f}
}

// ForControlPlane is In for protokube, which must never take a view for the object.
func ForControlPlane(raw store.Store) Cluster {
	f := &folder{raw: raw}
	return Cluster{f, f}
}

// Record is a cluster's identity and spec. It is one object, so a change to several documents is all or nothing.
type Record struct {
	Version int       `json:"version"`
	Name    string    `json:"name"`
	UID     string    `json:"uid"`
	Created time.Time `json:"created"`
	// Generation counts the edits. Author made the last one, at the time Edited.
	Generation int       `json:"generation"`
	Author     string    `json:"author"`
	Edited     time.Time `json:"edited"`
	// Documents is the spec as the user wrote it: a YAML stream.
	Documents string `json:"documents"`
	// Upgrade holds the pins that `upgrade cluster` chose, until an update has published them or a rollback calls them off.
	Upgrade *pins.Set `json:"upgrade,omitempty"`
	// Rebuild is set if the cluster starts from an off-site copy.
	Rebuild *Rebuild `json:"rebuild,omitempty"`
	// Adoption is set if the cluster was kOps'.
	Adoption *Adoption `json:"adoption,omitempty"`
	// EtcdPermitted is set once the permit to form etcd has been written, which happens only once.
	EtcdPermitted bool `json:"etcdPermitted,omitempty"`
	// Deleting is set once `delete cluster` is done with the cloud. From then on a missing object is no accident.
	Deleting bool `json:"deleting,omitempty"`
}

// Outputs holds what the cloud chose, apart from revisions.
type Outputs struct {
	Version int `json:"version"`
	cloud.Outputs
}

// FillJoin writes into a join file where machines find the control plane.
func (o Outputs) FillJoin(j *nodeconfig.Join) {
	j.Balancer, j.Protokube, j.ControlPlane = o.Internal, o.Join, o.ControlPlane
}

// Record is written first when a cluster is created, and deleted last.
func (c Cluster) Record() Object[Record] { return Object[Record]{c.Store, RecordKey} }

// Secrets holds the secrets that node configs refer to.
func (c Cluster) Secrets() Object[Secrets] { return Object[Secrets]{c.Store, SecretsKey} }

// Assignments says which revision is in force where.
func (c Cluster) Assignments() Object[Assignments] {
	return Object[Assignments]{c.Store, AssignmentsKey}
}

// Revision is written once and never changed.
func (c Cluster) Revision(number int) Object[Revision] {
	return Object[Revision]{c.Store, fmt.Sprintf("%s%06d.json", RevisionsPrefix, number)}
}

// Outputs is written by keelson as the cloud's resources come to exist.
func (c Cluster) Outputs() Object[Outputs] { return Object[Outputs]{c.Store, OutputsKey} }

// Join is the public object from which machines learn where protokube is and what to trust.
func (c Cluster) Join() Object[nodeconfig.Join] {
	return Object[nodeconfig.Join]{c.Store, JoinKey}
}

// Report is the last batch of reports from the protokube on a machine.
func (c Cluster) Report(machineID string) Object[report.Protokube] {
	return Object[report.Protokube]{c.Store, ReportsPrefix + machineID + ".json"}
}
