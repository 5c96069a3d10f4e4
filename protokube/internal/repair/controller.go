package repair

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/node"
)

const (
	// passPause lies between two passes. A pass fetches every report, so each worker adds pausePerWorker.
	passPause      = 2 * time.Second
	pausePerWorker = 5 * time.Millisecond
	passTimeout    = 2 * time.Minute
	// blindTimeout is the longest gap in what was seen after which a broken worker is still taken to have stayed broken.
	blindTimeout = 30 * time.Second
	// maxEvents bounds those that wait for an API which refuses them.
	maxEvents = 50
)

// Options are a Controller's surroundings.
type Options struct {
	UID   string
	State state.Cluster
	API   typedv1.CoreV1Interface
	// Published returns the published revision, and Nodes the Nodes by name, or nil while they are not known. Neither is costly.
	Published func(context.Context) (*state.Revision, error)
	Nodes     func() map[string]node.Condition
	// Fleet returns all but the Nodes.
	Fleet  func(context.Context) (Fleet, error)
	Agents wire.Commander
	// Replacer is nil if the cloud cannot replace a machine.
	Replacer cloud.Replacer
	Log      *slog.Logger
}

// Controller repairs workers while it runs.
type Controller struct {
	opts  Options
	notes atomic.Pointer[[]report.Problem]
}

// New returns a controller that has called nothing yet.
func New(opts Options) *Controller { return &Controller{opts: opts} }

// Notes says what is being done about broken workers, or why nothing is. It is safe for concurrent use.
func (c *Controller) Notes() []report.Problem {
	if notes := c.notes.Load(); notes != nil {
		return *notes
	}
	return nil
}

// Run works until the context ends, which it must before another protokube can lead.
func (c *Controller) Run(ctx context.Context) {
	defer c.notes.Store(nil)
	t := newTerm(c.opts)
	for wait.Sleep(ctx, passPause+time.Duration(len(t.timers))*pausePerWorker) {
		passing, cancel := context.WithTimeout(ctx, passTimeout)
		c.notes.Store(new(t.pass(passing)))
		cancel()
	}
}

// kubeAPI is the Kubernetes API, or a simulation of it.
type kubeAPI interface {
	drain(ctx context.Context, r state.Repair) error
	uncordon(ctx context.Context, names []string) error
	send(ctx context.Context, event *corev1.Event) error
}

// term is one spell as the leader, with all that is remembered and not stored.
type term struct {
	Options
	lock   *state.LockWatch
	kube   kubeAPI
	timers timers
	// idle is set once the record has been seen to hold nothing that needs watching.
	idle bool
	// calm is set while a step would do nothing, whatever the store holds, unless a worker breaks.
	calm bool
	// blind is since when passes have failed, or zero. notes are those of the last one that did not.
	blind time.Time
	notes []report.Problem
	// stage names what progress is of, which began at entered.
	stage    string
	entered  time.Time
	progress Progress
	// events have yet to be sent.
	events []*corev1.Event
}

func newTerm(opts Options) *term {
	return &term{Options: opts, lock: opts.State.Lock().Watch(), kube: &kube{api: opts.API}}
}

// pass takes one step, and returns the notes for the report.
func (t *term) pass(ctx context.Context) []report.Problem {
	published, err := t.Published(ctx)
	if err != nil {
		return nil // The mirror reports it.
	}
	after, nodes := delays(published), t.Nodes()
	cordoned := slices.ContainsFunc(slices.Collect(maps.Values(nodes)), func(n node.Condition) bool { return n.UnderRepair })
	if len(after) == 0 && !cordoned && len(t.events) == 0 && (t.idle || t.readsIdle(ctx)) {
		t.timers, t.notes = nil, nil
		return nil
	}
	if t.calm = t.calm && !cordoned && t.staysCalm(ctx, after, nodes); t.calm {
		return nil
	}
	if err = t.step(ctx, after, nodes); err == nil {
		return t.notes
	}
	if t.blind.IsZero() {
		t.blind = time.Now()
	}
	if time.Since(t.blind) < blindTimeout || len(after) == 0 {
		return t.notes
	}
	t.timers, t.stage = nil, ""
	return []report.Problem{{Cause: report.AutoRepairStopped, Message: "no worker is repaired: " + err.Error(), Since: t.blind}}
}

// readsIdle spares a cluster that has never asked for repairs all but one read of the store.
func (t *term) readsIdle(ctx context.Context) bool {
	record, _, err := t.read(ctx)
	t.idle = err == nil && underWay(record.List) == nil
	return t.idle
}

// staysCalm spares a cluster whose workers are well all reads of the store.
func (t *term) staysCalm(ctx context.Context, after map[string]time.Duration, nodes map[string]node.Condition) bool {
	fleet, err := t.Fleet(ctx)
	if err != nil || nodes == nil {
		return false
	}
	fleet.Nodes = nodes
	workers := fleet.workers(after)
	t.timers = t.timers.advance(workers, time.Now())
	return !anyBroken(workers)
}

func anyBroken(workers []Worker) bool {
	return slices.ContainsFunc(workers, func(w Worker) bool { return w.Broken })
}

func (t *term) read(ctx context.Context) (*state.Repairs, store.Version, error) {
	record, version, err := t.State.Repairs().GetOrZero(ctx)
	if err == nil && record.UID != t.UID {
		record = &state.Repairs{Version: state.Format, UID: t.UID}
	}
	return record, version, err
}

// step observes, decides, stores and only then acts.
func (t *term) step(ctx context.Context, after map[string]time.Duration, nodes map[string]node.Condition) error {
	record, version, err := t.read(ctx)
	if err != nil {
		return err
	}
	observed, err := t.observe(ctx, record.List, after, nodes)
	if err != nil {
		return err
	}
	step := Next(observed)
	if step.Stopped {
		t.timers.restart(observed.Now)
	}
	if step.Held {
		t.entered = observed.Now
	}
	if !slices.Equal(step.Repairs, record.List) {
		record.List = step.Repairs
		// The condition keeps out a leader that has been replaced, and does not know it yet.
		if _, err := t.State.Repairs().Put(ctx, record, store.If(version)); err != nil {
			return err
		}
		t.announce(observed.Repairs, step.Repairs)
	}
	t.blind, t.notes, t.idle = time.Time{}, step.Notes, underWay(step.Repairs) == nil
	if step.Action != "" {
		t.act(ctx, step)
	}
	if err := errors.Join(t.kube.uncordon(ctx, step.Uncordon), t.sendEvents(ctx)); err != nil {
		t.Log.Warn("a repair's cordon or Event is left for the next pass", "error", err)
	}
	t.calm = t.idle && len(t.notes)+len(t.events) == 0 && !anyBroken(observed.Workers)
	return nil
}

func (t *term) observe(ctx context.Context, repairs []state.Repair, after map[string]time.Duration, nodes map[string]node.Condition) (Observed, error) {
	if nodes == nil {
		return Observed{}, errors.New("the Kubernetes API does not list the Nodes")
	}
	fleet, err := t.Fleet(ctx)
	if err != nil {
		return Observed{}, err
	}
	fleet.Nodes = nodes
	o := Observed{Repairs: repairs, Workers: fleet.workers(after), CanReplace: t.Replacer != nil}
	if err := t.observeCommands(ctx, &o, nodes); err != nil {
		return Observed{}, err
	}
	o.Now = time.Now()
	t.timers = t.timers.advance(o.Workers, o.Now)
	if r := underWay(repairs); r != nil {
		if stage := fmt.Sprint(r.ID, r.Stage, r.Rebooted); stage != t.stage {
			t.stage, t.entered, t.progress = stage, o.Now, Progress{}
		}
		o.Progress = t.progress
		o.Progress.Elapsed = o.Now.Sub(t.entered)
	}
	return o, nil
}

// observeCommands finds out whether keelson is changing the cluster.
func (t *term) observeCommands(ctx context.Context, o *Observed, nodes map[string]node.Condition) error {
	_, roll, err := state.Object[struct{}]{Store: t.State.Store, Key: state.RollKey}.GetOrZero(ctx)
	if err != nil {
		return err
	}
	o.Rolling = roll != "" || slices.ContainsFunc(slices.Collect(maps.Values(nodes)), func(n node.Condition) bool { return n.UnderRoll })
	holder, err := t.lock.Holder(ctx)
	if holder != nil {
		o.Command = holder.String()
	}
	return err
}

// act carries out a step's action, and keeps the result for the next observation.
func (t *term) act(ctx context.Context, step Step) {
	r := *underWay(step.Repairs)
	var err error
	switch step.Action {
	case Dump:
		err = keepDump(ctx, t.Agents, t.State.Store, r)
	case Drain:
		err = t.kube.drain(ctx, r)
	case Reboot:
		err = wire.RequestReboot(ctx, t.Agents, r.Machine, r.BootID)
	case Replace:
		err = errors.New("this cloud cannot replace a machine")
		if t.Replacer != nil {
			err = t.Replacer.Replace(ctx, step.Worker.Machine)
		}
	}
	if t.progress = (Progress{Done: err == nil}); err != nil {
		t.progress.Obstacle = report.Printable(err.Error(), maxFault)
	}
}

// announce logs the latest repair and queues an Event, if it has begun, ended, come to another stage or become overdue.
func (t *term) announce(before, after []state.Repair) {
	r := after[len(after)-1]
	if n := len(before); n > 0 {
		if was := before[n-1]; was.ID == r.ID && was.Stage == r.Stage && was.Outcome == r.Outcome && was.Overdue == r.Overdue {
			return
		}
	}
	event := eventOf(r, t.progress.Obstacle, time.Now())
	t.Log.Info("repair", "machine", r.Machine, "reason", event.Reason, "message", event.Message)
	t.events = append(t.events[max(0, len(t.events)+1-maxEvents):], event)
}

// sendEvents keeps those that it could not send for the next pass.
func (t *term) sendEvents(ctx context.Context) error {
	for ; len(t.events) > 0; t.events = t.events[1:] {
		if err := t.kube.send(ctx, t.events[0]); err != nil {
			return err
		}
	}
	return nil
}
