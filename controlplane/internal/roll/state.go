// Package roll moves running machines to the published revision, with the least action that each change needs.
//
// A Roll is a stored list of tasks. advance is a pure function from a Roll and a View of the cluster to the
// next Roll and the effects that it calls for. The Roll is saved before its effects, and every effect may be
// repeated, so a roll that is killed at any point is finished by the next run, from any computer.
package roll

import (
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

// Roll is the progress of one rolling update.
type Roll struct {
	Version int `json:"version"`
	// ID is the attempt under which machines are given their targets.
	ID       string    `json:"id"`
	Revision int       `json:"revision"`
	Author   string    `json:"author"`
	Started  time.Time `json:"started"`
	// Published is the revision that was published when the roll started.
	Published int `json:"published"`
	// Forced and Machine record the options of those names, so that repeating the command repeats no replacement.
	Forced  bool   `json:"forced,omitempty"`
	Machine string `json:"machine,omitempty"`
	// Backup is set while etcd is yet to be backed up.
	Backup bool `json:"backup,omitempty"`
	// Groups are in the order in which they are rolled.
	Groups []*Group `json:"groups"`
	// Aborting is set once the roll only takes back its own surge machines, cordons and taints.
	Aborting bool `json:"aborting,omitempty"`
	// Failure is why it is aborting, unless the operator asked.
	Failure string `json:"failure,omitempty"`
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
	Good  int     `json:"good,omitempty"`
	Tasks []*Task `json:"tasks"`

	// Known lists the machines that were there when the group's turn came, and so replace nothing.
	Known   []string `json:"known,omitempty"`
	Started bool     `json:"started,omitempty"`
	// Count is the number of machines that the cloud is being asked for, until it is seen to agree.
	Count *int `json:"count,omitempty"`
	Done  bool `json:"done,omitempty"`
	// Aborted is set if the group is done without having been rolled.
	Aborted bool `json:"aborted,omitempty"`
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
	// Excused names the node and pods that were not ready before the change.
	Excused []string `json:"excused,omitempty"`

	// These start afresh when a roll is resumed.
	since, drained time.Time
	passes         int
	wait           string
}

func (t *Task) active() bool { return t.Stage != Waiting && t.Stage != Done }

// stored is where a cluster's unfinished roll is kept.
func stored(c state.Cluster) state.Object[Roll] {
	return state.Object[Roll]{Store: c.Store, Key: "roll.json"}
}

// Options are the operator's choices for one run.
type Options struct {
	// Force replaces every machine.
	Force bool
	// Groups and Roles, if set, limit the roll.
	Groups []string
	Roles  []nodeconfig.Role
	// Machine, if set, makes the roll replace this one machine, by ID or node name, and do nothing else.
	Machine string
	NoSurge bool

	// CloudOnly neither drains nor asks the Kubernetes API about anything.
	CloudOnly bool
	// ValidateCount is how many looks in a row must find a machine healthy. With zero it only has to take its target.
	ValidateCount                   int
	DrainTimeout, ValidationTimeout time.Duration
	// IgnoreDrainErrors and IgnoreValidateErrors go on after a timeout.
	IgnoreDrainErrors, IgnoreValidateErrors bool
	PostDrainDelay                          time.Duration
	// Intervals holds a pause after each machine, by role.
	Intervals map[nodeconfig.Role]time.Duration
	// Confirm, if set, limits the roll to one machine at a time, and is asked after each whether to go on.
	Confirm func() bool
}
