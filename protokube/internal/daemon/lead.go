package daemon

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/keelson/keelson/channels"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/aggregation"
	"github.com/keelson/keelson/protokube/internal/roster"
)

// lead does the work of which there must be only one: addons, repairs, and the removal of old CAs and of machines that are gone.
func (d *Daemon) lead(ctx context.Context) {
	d.opts.Log.Info("leading")
	defer d.opts.Log.Info("no longer leading")
	var work sync.WaitGroup
	defer work.Wait()
	work.Go(func() { d.addons.Run(ctx, d.addonSource) })
	work.Go(func() { d.followAddons(ctx) })
	work.Go(func() { d.dropOldCAs(ctx) })
	work.Go(func() { d.renewViewerCredential(ctx) })
	work.Go(func() { d.sweepUsers(ctx) })
	work.Go(func() { d.repairs.Run(ctx) })
	work.Go(func() { d.copyBackups(ctx) })
	d.takeCensus(ctx)
}

func (d *Daemon) dropOldCAs(ctx context.Context) {
	const resource, period = "the CAs of aggregated APIs", 10 * time.Second
	api, err := typedv1.NewForConfig(d.api.Config())
	if d.problems.Set(resource, report.ProtokubeFailed, err); err != nil {
		return
	}
	defer d.problems.Set(resource, "", nil)
	for wait.Sleep(ctx, period) {
		calling, cancel := context.WithTimeout(ctx, period)
		d.problems.Set(resource, report.ProtokubeFailed, aggregation.DropOldCAs(calling, api, d.mirror.Snapshot().Keys))
		cancel()
	}
}

func (d *Daemon) addonSource(ctx context.Context) (channels.Source, error) {
	assignments := d.mirror.Snapshot().Assignments
	r, err := d.mirror.Revision(ctx, assignments.Published)
	if err != nil {
		return channels.Source{}, err
	}
	held, err := d.mirror.Revision(ctx, cmp.Or(assignments.AddonsHeld, assignments.Published))
	if err != nil {
		return channels.Source{}, err
	}
	return channels.Source{Files: state.AddonsInForce(&r.Revision, &held.Revision), Locations: r.Channels, Label: assignments.AddonSource()}, nil
}

func (d *Daemon) followAddons(ctx context.Context) {
	var seen [2]int
	for {
		changed := d.mirror.Changed.Next()
		assignments := d.mirror.Snapshot().Assignments
		if now := [2]int{assignments.Published, assignments.AddonsHeld}; now != seen {
			seen = now
			d.addons.Poke()
		}
		if !wait.For(ctx, changed, time.Minute) {
			return
		}
	}
}

func (d *Daemon) takeCensus(ctx context.Context) {
	const machines, nodes = "the cloud's machines", "removal of Nodes"
	defer d.problems.Set(machines, "", nil)
	defer d.problems.Set(nodes, "", nil)
	defer d.listed.Store(nil)
	census := roster.Census{Roster: d.roster, Cloud: d.opts.Cloud, Self: d.opts.Self.ID}
	var tidied time.Time
	// A listing costs a call for each page, so a large cluster is listed less often.
	for wait.Sleep(ctx, 3*time.Second+time.Duration(len(d.roster.View().Machines))*5*time.Millisecond) {
		listing, cancel := context.WithTimeout(ctx, time.Minute)
		live, err := census.Take(listing)
		d.problems.Set(machines, report.CloudUnreachable, err)
		if err != nil {
			d.listed.Store(nil)
		} else {
			d.listed.Store(&live)
			d.problems.Set(nodes, report.ProtokubeFailed, d.removeNodes(listing, live))
			// The write that marks a machine as gone rings the bell.
			if began := time.Now(); !d.bell.Unchanged(tidied) && d.removeReports(listing, live) == nil {
				tidied = began
			}
		}
		cancel()
	}
}

func (d *Daemon) removeNodes(ctx context.Context, live map[string]cloud.Machine) (err error) {
	var left []string
	if leaver, ok := d.opts.Cloud.(cloud.Leaver); ok {
		left, err = leaver.Left(ctx)
	}
	return cmp.Or(d.nodes.RemoveGone(ctx, live, left...), err)
}

// removeReports deletes the last reports of protokubes that are gone. What fails is tried again at the next census.
func (d *Daemon) removeReports(ctx context.Context, live map[string]cloud.Machine) error {
	stored := d.opts.State.Store
	machines := d.roster.View().Machines
	entries, err := stored.List(ctx, state.ReportsPrefix)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Key, state.RepairsPrefix) {
			continue
		}
		id := strings.TrimSuffix(strings.TrimPrefix(entry.Key, state.ReportsPrefix), ".json")
		b, bound := machines[id]
		if _, listed := live[id]; !listed && (!bound || !b.Gone.IsZero()) {
			err = cmp.Or(stored.Delete(ctx, entry.Key), err)
		}
	}
	return err
}
