// Package settle waits for the parts of a revision that no roll moves: its addons, the machines that it adds,
// and for a new cluster all of it.
package settle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/diagnosis/diagnose"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/revision/history"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/wait"
)

const (
	// steadyFor is how long a changed addon must stay healthy: a container without a probe is ready until it exits.
	steadyFor = 3 * time.Second
	// refusedFor lets protokube try several times, since a quota or a server's own trouble can look like a refusal.
	refusedFor = 10 * time.Second
	// lackingFor lets an operator that has just started define its kinds.
	lackingFor = 45 * time.Second
)

// ErrTimeout marks the error of a wait that ran out of time.
var ErrTimeout = errors.New("--validation-timeout")

// Result is what a wait saw last.
type Result struct {
	// Addons are those that were waited for.
	Addons []report.Addon
	// Cluster is the diagnosis of a new cluster.
	Cluster *diagnose.Result
	// Unverified says why nothing could be waited for, if that is so.
	Unverified string
}

// Wait returns once the published revision is in force, cannot come into force, or has had its time.
// It records the outcome. The caller holds the cluster's lock.
func Wait(ctx context.Context, c *access.Cluster, timeout time.Duration, out *live.View) (Result, error) {
	outcomes, err := history.Read(ctx, c)
	if err != nil {
		return Result{}, err
	}
	published, err := c.Published(ctx)
	if err != nil {
		return Result{}, err
	}
	infra, err := c.Infra(ctx)
	if err != nil {
		return Result{}, err
	}
	groups, err := infra.Groups(ctx)
	if err != nil {
		return Result{}, fmt.Errorf("list the machines: %w", err)
	}
	if scaledToZero(published, groups) {
		return Result{Unverified: "the control plane is scaled to zero"}, nil
	}
	assignments, _, err := c.State.Assignments().Get(ctx)
	if err != nil {
		return Result{}, err
	}
	var result Result
	var failed []string
	// A cluster that `create` or `update` has made is new too, until its first revision has been seen in force.
	if outcomes.Creating || outcomes.InForce == 0 && published.Number == 1 {
		g := newGoal([]*state.Revision{{}, published}, assignments.AddonSource())
		result, failed, err = g.awaitCluster(ctx, (&diagnose.Observer{Cluster: c}).Observe, timeout, out)
	} else {
		var line *history.Line
		if line, err = history.Load(ctx, c, outcomes, outcomes.InForce); err != nil {
			return Result{}, err
		}
		g := newGoal(line.Published, assignments.AddonSource())
		g.addEnrolled(groups, time.Now().Add(-timeout))
		result, failed, err = g.await(ctx, timeout, out, g.observer(c, infra))
	}
	switch {
	case len(failed) > 0:
		return result, errors.Join(err, history.AddonsFailed(ctx, c, published.Number, failed, err.Error()))
	case err != nil || result.Unverified != "":
		return result, err
	}
	return result, history.InForce(ctx, c, published.Number)
}

// scaledToZero reports whether the cloud has every control-plane group, and wants no machine in any.
func scaledToZero(r *state.Revision, groups []cloud.GroupStatus) bool {
	for name, group := range r.Groups {
		empty := func(g cloud.GroupStatus) bool { return g.Name == name && g.Desired == 0 && len(g.Machines) == 0 }
		if group.Role == nodeconfig.ControlPlane && !slices.ContainsFunc(groups, empty) {
			return false
		}
	}
	return true
}

type observer func(context.Context) (access.Reports, []cloud.GroupStatus, error)

func (g *goal) observer(c *access.Cluster, infra cloud.Infra) observer {
	return func(ctx context.Context) (reports access.Reports, groups []cloud.GroupStatus, err error) {
		if reports, err = c.Reports(ctx); err == nil && len(g.sizes) > 0 {
			groups, err = infra.Groups(ctx)
		}
		return reports, groups, err
	}
}

// await also returns the names of the addons that its error is about.
func (g *goal) await(ctx context.Context, timeout time.Duration, out *live.View, observe observer) (Result, []string, error) {
	defer out.Clear()
	start := time.Now()
	var healthy streak
	var refusals refusals
	var result Result
	for round := range wait.Rounds(ctx) {
		reports, groups, err := observe(ctx)
		if ctx.Err() != nil {
			return Result{}, nil, context.Cause(ctx)
		}
		l := g.look(reports, groups)
		if err != nil {
			l = look{waits: []string{err.Error()}}
		}
		result = Result{Addons: l.addons}
		late := time.Since(start) >= timeout
		steady := healthy.lasted(len(l.waits) == 0, steadyFor)
		switch final := refusals.final(l); {
		case len(l.waits) == 0 && (steady || late || len(l.addons) == 0):
			return result, nil, nil
		case len(final) > 0:
			return result, names(final), refusal(final)
		case late && len(l.refused) > 0:
			return result, names(l.refused), refusal(l.refused)
		case late:
			return result, names(l.pending), fmt.Errorf("waited %s (%w) for revision %d:\n  %s",
				timeout, ErrTimeout, g.revision.Number, strings.Join(l.waits, "\n  "))
		}
		lines := make([]string, len(l.waits))
		for i, reason := range l.waits {
			lines[i] = "waiting: " + reason
		}
		out.Show(lines)
		round.Pause = min(diagnose.Pause(len(reports.Agents())), timeout-time.Since(start))
	}
	return result, nil, context.Cause(ctx)
}

// streak is since when a condition has held at every look.
type streak struct{ since time.Time }

func (s *streak) lasted(holds bool, d time.Duration) bool {
	if !holds {
		s.since = time.Time{}
	} else if s.since.IsZero() {
		s.since = time.Now()
	}
	return holds && time.Since(s.since) >= d
}

// refusals follows the addons that cannot be applied from look to look.
type refusals struct{ refused, lacking streak }

// final returns those for which there is no point in waiting longer.
func (r *refusals) final(l look) []report.Addon {
	if r.refused.lasted(len(l.refused) > 0, refusedFor) {
		return l.refused
	}
	if r.lacking.lasted(len(l.lacking) > 0, lackingFor) {
		return l.lacking
	}
	return nil
}

func names(addons []report.Addon) (all []string) {
	for _, addon := range addons {
		all = append(all, addon.Name)
	}
	return all
}

func refusal(addons []report.Addon) error {
	errs := make([]error, len(addons))
	for i, addon := range addons {
		errs[i] = fmt.Errorf("addon %s cannot be applied: %s", addon.Name, addon.Reason)
	}
	return errors.Join(errs...)
}
