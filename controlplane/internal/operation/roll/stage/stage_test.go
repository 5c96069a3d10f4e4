package stage

import (
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/controlplane/internal/operation/roll/progress"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/snapshot"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/change"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
)

// worker is a healthy worker that has just entered a stage of its restart from revision 1 to 2.
func worker(stage progress.Stage) Input {
	now := time.Now()
	return Input{
		Snapshot: &snapshot.Snapshot{
			Now: now, Assignments: &state.Assignments{}, Machines: map[string]cloud.Machine{"i-1": {ID: "i-1", Role: nodeconfig.Worker}},
			Agents: map[string]report.Agent{"i-1": {Connected: true, Report: report.Machine{Phase: report.Ready, Applied: 1, LastGood: 1, Prefetched: 2}}},
			Nodes:  map[string]snapshot.Node{"a": {Ready: true}}, Pods: map[string]snapshot.Pods{"a": {}},
		},
		Policy:   Policy{ValidateCount: 1, DrainTimeout: time.Minute, ValidationTimeout: time.Minute},
		Revision: 2, Attempt: "x", Group: progress.Group{Name: "nodes", Role: nodeconfig.Worker},
		Task: progress.Task{Machine: "i-1", Node: "a", Action: change.Restart, From: 1, Stage: stage, Timers: progress.Timers{Entered: now}},
	}
}

func TestAPodThatWasPendingIsNotHeldAgainstAChange(t *testing.T) {
	in := worker(progress.Fetching)
	in.Pods["a"] = snapshot.Pods{Pending: []string{"default/broken"}}
	before := Run(in)
	if before.Status != Done {
		t.Fatalf("before the restart: %+v", before)
	}
	in.Task.Baseline, in.Pods["a"] = *before.Baseline, snapshot.Pods{Unready: []snapshot.Pod{{Name: "default/broken"}}}
	if after := nodeHealthy(in, "a"); after.Status != Done {
		t.Errorf("after it: %+v", after)
	}
}

func TestWhatAStageDecides(t *testing.T) {
	late := func(in *Input) { in.Now = in.Now.Add(2 * time.Minute) }
	assigned := func(in *Input) { in.Assignments.Targets = map[string]wire.Target{"i-1": {Revision: 2, Attempt: "x"}} }
	ignore := func(in *Input) { in.IgnoreDrainErrors, in.IgnoreValidateErrors = true, true }
	oneWay := func(in *Input) { in.Group.OneWay = true }
	stopped := func(in *Input) {
		in.Machines["i-1"] = cloud.Machine{ID: "i-1", Role: nodeconfig.Worker, State: cloud.Stopped}
	}
	replaced := func(in *Input) { in.Task.Action, in.PostDrainDelay = change.Replace, time.Minute }
	balanced := func(in *Input) { in.CanDeregister = true }
	holds := func(unevicted int, refusal string) func(*Input) {
		return func(in *Input) {
			in.Nodes["a"] = snapshot.Node{Ready: true, Mark: snapshot.Mark{Cordoned: true}}
			in.Pods["a"] = snapshot.Pods{Leaving: []string{"shop/web"}, Unevicted: unevicted, Refusal: refusal}
		}
	}
	type edits = []func(*Input)
	for name, c := range map[string]struct {
		stage    progress.Stage
		edits    edits
		status   Status
		reason   string // how it ends; if empty, there is none
		sendBack bool
	}{
		"a stopped worker":             {progress.Fetching, edits{stopped}, Skipped, "", false},
		"a running machine's pods end": {progress.Draining, edits{replaced, holds(0, "")}, Waiting, "shop/web", false},
		"a stopped one's are evicted":  {progress.Draining, edits{replaced, stopped, holds(1, "")}, Waiting, "shop/web", false},
		"and not waited for":           {progress.Draining, edits{replaced, stopped, balanced, holds(0, "")}, Done, "", false},
		"nor is their budget":          {progress.Draining, edits{replaced, stopped, holds(1, "a budget")}, Done, "", false},
		"a change under way":           {progress.Applying, edits{assigned}, Waiting, "it to be healthy on revision 2", false},
		"a change that takes too long": {progress.Applying, edits{assigned, late}, Failed, "it is sent back to revision 1", true},
		"one that cannot go back":      {progress.Applying, edits{assigned, late, oneWay}, Failed, "healthy on revision 2", false},
		"one whose timeout is ignored": {progress.Applying, edits{assigned, late, ignore}, Done, "healthy on revision 2", false},
		"one that was never assigned":  {progress.Applying, edits{late}, TimedOut, "healthy on revision 2", false},
		"a drain that takes too long":  {progress.Draining, edits{late}, TimedOut, "(--drain-timeout) for its cordon", false},
		"an ignored drain timeout":     {progress.Draining, edits{late, ignore}, Done, "", false},
		"a removal is never ignored":   {progress.Removing, edits{late, ignore}, TimedOut, "the cloud to terminate it", false},
		"a stage of a later release":   {"later", nil, TimedOut, "does not know", false},
	} {
		in := worker(c.stage)
		for _, edit := range c.edits {
			edit(&in)
		}
		r := Run(in)
		if r.Status != c.status || !strings.HasSuffix(r.Reason, c.reason) || (r.Reason == "") != (c.reason == "") || r.SendBack != c.sendBack {
			t.Errorf("%s: %+v", name, r)
		}
	}
}

func TestTheOldControlPlaneStaysUntilAReplacementThatBorrowsItsEtcdServes(t *testing.T) {
	member := func(borrowed, healthy bool) []report.Etcd {
		return []report.Etcd{{Cluster: "main", Member: "a", Borrowed: borrowed, Members: []report.EtcdMember{{Name: "a", Machine: "i-1", Healthy: healthy}}}}
	}
	for name, c := range map[string]struct {
		etcd  []report.Etcd
		phase report.Phase
		want  Status
	}{
		"its API server is starting": {member(true, true), report.Applying, Waiting},
		"it serves":                  {member(true, true), report.Ready, Done},
		"it may not borrow":          {member(false, true), report.Applying, Done},
		"the old member is broken":   {member(true, false), report.Applying, Done},
		"it has no etcd program yet": {nil, report.Applying, Waiting},
	} {
		in := worker(progress.Surging)
		in.Group.Role, in.Task.Successor = nodeconfig.ControlPlane, "i-2"
		in.Machines["i-2"] = cloud.Machine{ID: "i-2", Node: "a"}
		in.Agents["i-2"] = report.Agent{Connected: true, Report: report.Machine{Phase: c.phase, Applied: 2}}
		in.Protokubes = []report.Protokube{{Machine: "i-2", Etcd: c.etcd}}
		if r := successorHealthy(in); r.Status != c.want {
			t.Errorf("%s: %+v", name, r)
		}
		if in.Now = in.Now.Add(in.ValidationTimeout * 2 / 3); c.etcd != nil && successorHealthy(in).Status != Done {
			t.Errorf("%s: it is waited for until the roll fails", name)
		}
	}
}
