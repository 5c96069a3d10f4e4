// Package roll moves running machines to the published revision, with the least action that each change needs.
//
// A Roll is a stored list of tasks. advance is a pure function from a Roll and a View of the cluster to the
// next Roll and the effects that it calls for. The Roll is saved before its effects, and every effect may be
// repeated, so a roll that is killed at any point is finished by the next run, from any computer.
package roll

import (
	"slices"
	"time"

	"github.com/keelson/keelson/internal/change"
	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/state"
)

// The actions that take a machine away for good.
const (
	// Remove drains a machine and lowers its group's count.
	Remove change.Action = "remove"
	// Retire drains a machine of a group that the spec no longer has. It goes with its group.
	Retire change.Action = "retire"
)

// Template is the action of a group without machines, of which only what it launches changes.
const Template change.Action = "template"

// Roll is the progress of one rolling update.
type Roll struct {
	Version int `json:"version"`
	// ID is the attempt under which machines are given their targets.
	ID       string    `json:"id"`
	Revision int       `json:"revision"`
	Author   string    `json:"author"`
	Started  time.Time `json:"started"`
	// Published is the revision that was published when the roll started.
	Published int   `json:"published"`
	Scope     Scope `json:"scope,omitzero"`
	// Backup is set while etcd is yet to be backed up.
	Backup bool `json:"backup,omitempty"`
	// Groups are in the order in which they are rolled.
	Groups []*Group `json:"groups"`
	// Marked is set once a Node may have the roll's cordon or taint.
	Marked bool `json:"marked,omitempty"`
	// Aborting is set once the roll only takes back its own surge machines, cordons and taints.
	Aborting bool `json:"aborting,omitempty"`
	// Failure is why it is aborting, unless the operator asked.
	Failure string `json:"failure,omitempty"`
}

func (r *Roll) ended() bool {
	return !slices.ContainsFunc(r.Groups, func(g *Group) bool { return !g.Done })
}

// surges returns how many machines a roll, if there is one, has added to a group for the time being.
func (r *Roll) surges(group string) (n int) {
	if r == nil {
		return 0
	}
	for _, g := range r.Groups {
		for _, t := range g.Tasks {
			if g.Name == group && t.active() && t.Stage != Joining && (t.Surged || t.Surplus) {
				n++
			}
		}
	}
	return n
}

// Group is one instance group's part of a roll.
type Group struct {
	Name string          `json:"name"`
	Role nodeconfig.Role `json:"role"`
	// Retire is set if the spec no longer has the group.
	Retire bool `json:"retire,omitempty"`
	// Max is the spec's maximum size.
	Max            int `json:"max"`
	MaxSurge       int `json:"maxSurge"`
	MaxUnavailable int `json:"maxUnavailable"`
	// Good is the revision that new machines get if the roll fails; zero leaves it as it is.
	Good int `json:"good,omitempty"`
	// OneWay is set if the group's API servers move to a new minor version, and Committed once one may have started.
	OneWay    bool `json:"oneWay,omitempty"`
	Committed bool `json:"committed,omitempty"`
	// Etcd is the version that its members must reach.
	Etcd  string  `json:"etcd,omitempty"`
	Tasks []*Task `json:"tasks"`

	// Known lists the machines that the roll did not ask for, and that so replace nothing.
	Known   []string `json:"known,omitempty"`
	Started bool     `json:"started,omitempty"`
	// Count is what the cloud is being asked for, until it is seen to agree.
	Count *Count `json:"count,omitempty"`
	Done  bool   `json:"done,omitempty"`
	// Aborted is set if the group is done without having been rolled.
	Aborted bool `json:"aborted,omitempty"`
}

func (g *Group) servesAPI() bool {
	return g.Role == nodeconfig.ControlPlane || g.Role == nodeconfig.APIServer
}

// Count is a change to the number of a group's machines.
type Count struct {
	To int  `json:"to"`
	Up bool `json:"up,omitempty"`
}

// Stage is how far a task has come. A task passes through some of them, in this order.
type Stage string

// The stages.
const (
	Waiting  Stage = "waiting"
	Fetching Stage = "fetching"
	Surging  Stage = "surging"
	Draining Stage = "draining"
	Applying Stage = "applying"
	Removing Stage = "removing"
	Joining  Stage = "joining" // its replacement is not healthy yet
	Done     Stage = "done"
)

// Task is what happens to one machine.
type Task struct {
	Machine string        `json:"machine"`
	Node    string        `json:"node"`
	Action  change.Action `json:"action"`
	// From is the revision that the machine ran; zero if that is not known.
	From  int   `json:"from,omitempty"`
	Stage Stage `json:"stage"`
	// Surged is set if the group's count was raised for this machine's replacement.
	Surged    bool   `json:"surged,omitempty"`
	Successor string `json:"successor,omitempty"`
	// Surplus is set if the roll itself brought the machine, and now takes it away.
	Surplus bool `json:"surplus,omitempty"`
	// Excused names the node and pods that were not ready before the change, and Newest is when the latest
	// of its pods then had been created.
	Excused []string  `json:"excused,omitempty"`
	Newest  time.Time `json:"newest,omitzero"`
	// Skipped is set if the machine did not answer. Return is set if it is to go back to From.
	Skipped bool `json:"skipped,omitempty"`
	Return  bool `json:"return,omitempty"`

	// These start afresh when a roll is resumed.
	since, drained, healthy time.Time
	passes                  int
	wait                    string
}

func (t *Task) active() bool { return t.Stage != Waiting && t.Stage != Done }

// drop ends a task that has proved nothing.
func (t *Task) drop() { t.Action, t.Stage, t.Surged, t.wait = change.Nothing, Done, false, "" }

// stored is where a cluster's unfinished roll is kept.
func stored(c state.Cluster) state.Object[Roll] {
	return state.Object[Roll]{Store: c.Store, Key: "roll.json"}
}
