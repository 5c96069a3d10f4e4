package report

import (
	"time"

	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/channel"
)

// Protokube is one protokube's report, with those of the agents that it serves.
type Protokube struct {
	Version int       `json:"version"`
	Machine string    `json:"machine"`
	Group   string    `json:"group"`
	Time    time.Time `json:"time"`
	Leader  bool      `json:"leader,omitempty"`
	// Started is when its process began. It knows nothing of agents from before then.
	Started time.Time `json:"started,omitzero"`
	// Published is the latest revision that it has read.
	Published int `json:"published"`
	// AddonSource names the revisions that Addons are of, once the leader has loaded any.
	AddonSource string `json:"addonSource,omitempty"`
	// Trust is the digest of the trust that it and its etcd members have loaded.
	Trust string `json:"trust,omitempty"`
	// Holds is nil in the report of an earlier release.
	Holds *Holdings `json:"holds,omitempty"`

	Agents       []Agent       `json:"agents,omitempty"`
	Refusals     []Refusal     `json:"refusals,omitempty"` // the most recent
	Etcd         []Etcd        `json:"etcd,omitempty"`
	Addons       []Addon       `json:"addons,omitempty"` // from the leader only
	Problems     []Problem     `json:"problems,omitempty"`
	Certificates []Certificate `json:"certificates,omitempty"`
	// AutoRepair says what the leader does about broken workers, or why it does nothing. A Resource is a worker's ID.
	AutoRepair []Problem `json:"autoRepair,omitempty"`
}

// Agent is a machine's latest report, with what protokube itself knows of the sender.
type Agent struct {
	ID        string          `json:"id"`
	Node      string          `json:"node"`
	Group     string          `json:"group"`
	Role      nodeconfig.Role `json:"role"`
	Connected bool            `json:"connected"`
	Received  time.Time       `json:"received"` // by protokube's clock
	Report    Machine         `json:"report"`
}

// Refusal is a request that protokube turned down.
type Refusal struct {
	Time    time.Time `json:"time"`
	Machine string    `json:"machine,omitempty"` // if known
	Address string    `json:"address"`
	Cause   Cause     `json:"cause"`
	Reason  string    `json:"reason"`
	// Final says that the machine will be refused however often it tries.
	Final bool `json:"final,omitempty"`
}

// Problem returns the refusal as a problem of the machine.
func (r Refusal) Problem() Problem {
	return Problem{Cause: r.Cause, Message: r.Reason, Final: r.Final || finalInFirstRelease(r.Reason)}
}

// Etcd is one etcd cluster as one protokube sees it.
type Etcd struct {
	Cluster string `json:"cluster"`
	// Member is the name of the member on this machine.
	Member     string `json:"member"`
	Generation int    `json:"generation"`
	// Step says what the manager is doing or waiting for; it is empty when there is nothing to do.
	Step       string       `json:"step,omitempty"`
	Quorum     bool         `json:"quorum"`
	Members    []EtcdMember `json:"members,omitempty"`
	Alarms     []string     `json:"alarms,omitempty"`
	LastBackup time.Time    `json:"lastBackup,omitzero"`
	// LastQuorum is when this member last served in a quorum, if it has since protokube started.
	LastQuorum time.Time `json:"lastQuorum,omitzero"`
	// Borrowed says that the member is on another machine, and that this machine's API server uses it there.
	Borrowed bool `json:"borrowed,omitempty"`
	// Room is how many bytes a restore may use on this member's volume, if that is known.
	Room *int64 `json:"room,omitempty"`
}

// EtcdMember is one member's state.
type EtcdMember struct {
	Name     string `json:"name"`
	Machine  string `json:"machine,omitempty"`
	Volume   string `json:"volume,omitempty"`
	Healthy  bool   `json:"healthy"`
	Leader   bool   `json:"leader,omitempty"`
	Learner  bool   `json:"learner,omitempty"`
	Version  string `json:"version,omitempty"`
	Revision int64  `json:"revision,omitempty"`
	Size     int64  `json:"size,omitempty"`
	Error    string `json:"error,omitempty"`
}

// Addon is one addon's state.
type Addon struct {
	Name    string `json:"name"`
	Wanted  string `json:"wanted"`
	Applied string `json:"applied,omitempty"`
	Healthy bool   `json:"healthy"`
	// Failed says that it could not be applied, as opposed to its pods not being ready.
	Failed bool `json:"failed,omitempty"`
	// Refused says that trying again will not help. Lacking says that it needs a kind, a namespace or a
	// webhook that is not there, and that none of its own objects is still starting.
	Refused bool   `json:"refused,omitempty"`
	Lacking bool   `json:"lacking,omitempty"`
	Reason  string `json:"reason,omitempty"`
	// Pause is set while its objects are left as they are.
	Pause *channel.Pause `json:"pause,omitempty"`
}

// Note says why the addon is not healthy, or else whether it is paused.
func (a Addon) Note() string {
	if a.Reason == "" && a.Pause != nil {
		return a.Pause.String()
	}
	return a.Reason
}

// Cluster is every protokube's report.
type Cluster struct {
	Protokubes []Protokube `json:"keepers"`
}

// Agents returns each machine's newest report, by machine ID.
func (c Cluster) Agents() map[string]Agent {
	agents := map[string]Agent{}
	for _, k := range c.Protokubes {
		for _, a := range k.Agents {
			if old, ok := agents[a.ID]; !ok || a.Received.After(old.Received) {
				agents[a.ID] = a
			}
		}
	}
	return agents
}
