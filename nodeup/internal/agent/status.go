package agent

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/host"
	"github.com/keelson/keelson/internal/report"
	"github.com/keelson/keelson/nodeup/internal/record"
)

// Status is the report, with the state of each resource.
type Status struct {
	ID   string `json:"id"`
	Node string `json:"node"`
	report.Machine
	Resources []Resource `json:"resources"`
}

// Resource is the latest look at one resource.
type Resource struct {
	ID        engine.ID      `json:"id"`
	State     engine.State   `json:"state"`
	Change    *engine.Change `json:"change,omitempty"`
	Error     string         `json:"error,omitempty"`
	BlockedBy engine.ID      `json:"blockedBy,omitempty"`
}

// Resources returns results in a form that can be encoded.
func Resources(results engine.Results) []Resource {
	list := make([]Resource, len(results))
	for i, r := range results {
		list[i] = Resource{ID: r.ID, State: r.State, Change: r.Change, BlockedBy: r.BlockedBy}
		if r.Err != nil {
			list[i].Error = r.Err.Error()
		}
	}
	return list
}

// Status returns all that the running agent knows.
func (a *Agent) Status() Status {
	r := a.record.Get()
	status := Status{ID: r.Self.ID, Node: r.Identity.Node, Machine: a.Report()}
	if loop := a.loop.Load(); loop != nil {
		results, _ := loop.Results()
		status.Resources = Resources(results)
	}
	return status
}

// inForce returns the saved revision's resources, for an agent that is not running.
func (a *Agent) inForce() ([]engine.Resource, error) {
	in, err := a.inputs()
	if err != nil {
		return nil, err
	} else if in.config == nil {
		return nil, errors.New("this machine has no config yet; `nodeup status` says why")
	}
	if a.keyPEM, err = os.ReadFile(a.Host.Path(record.KeyPath)); err != nil {
		return nil, err
	}
	resources, _, err := a.graph(in)
	return resources, err
}

// Plan compares the machine with the revision in force, and changes nothing.
func (a *Agent) Plan(ctx context.Context) (engine.Results, error) {
	resources, err := a.inForce()
	if err != nil {
		return nil, err
	}
	return engine.Run(ctx, a.Host.WithRemovals(resources), engine.Options{PlanOnly: true})
}

// Files returns the files that the revision in force declares.
func (a *Agent) Files() ([]host.File, error) {
	resources, err := a.inForce()
	return host.Files(resources), err
}

// Pause stops all changes to the machine for a time, or until Resume if that is zero.
// It lasts through a restart of the agent.
func (a *Agent) Pause(d time.Duration) {
	pause := &report.Pause{Since: a.Host.Now().Round(0)}
	if d > 0 {
		pause.Until = pause.Since.Add(d)
	}
	a.update(func(r *record.Record) { r.Pause = pause })
	if loop := a.loop.Load(); loop != nil {
		loop.Pause(true)
	}
	a.Log.Warn("paused", "for", d)
	poke(a.resend)
}

// Resume ends a pause, and looks at everything.
func (a *Agent) Resume() {
	// What was broken by hand gets its full time to be repaired before a change is blamed for it.
	a.board.setFindings(nil, a.Host.Now())
	a.Wake()
	a.update(func(r *record.Record) { r.Pause = nil })
	a.Log.Info("resumed")
	poke(a.recheck)
}

// paused ends a pause whose time is up, and says how long the present one lasts.
func (a *Agent) paused() (paused bool, left time.Duration) {
	pause := a.record.Get().Pause
	if pause == nil || pause.Until.IsZero() {
		return pause != nil, forever
	}
	if left = pause.Until.Sub(a.Host.Now()); left > 0 {
		return true, left
	}
	a.Resume()
	return false, forever
}
