package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/stored/state"
)

// retryTimeout is how long a cloud's transient errors are retried for one resource.
const retryTimeout = 10 * time.Minute

// Sync makes the cloud match the stored assignments: each group's template is that of its launch revision,
// and a group that is no longer assigned is removed. The caller holds the lock.
func Sync(ctx context.Context, c *access.Cluster) error {
	assignments, _, err := c.State.Assignments().Get(ctx)
	if err != nil {
		return err
	}
	published, err := c.Revision(ctx, assignments.Published)
	if err != nil {
		return err
	}
	infra, err := c.Connect(ctx, published.Cluster)
	if err != nil {
		return err
	}
	_, err = convergeCloud(ctx, c, infra, published, assignments, false)
	if _, some := errors.AsType[*cloud.NotStartedError](err); some { // A machine that is down must not keep a roll from ending.
		fmt.Fprintln(c.Env.Progress, "Warning:", err)
		return nil
	}
	return err
}

// Vet lets the cloud refuse the update while nothing is stored. The caller holds the lock, and goes on to Apply.
func (u *Update) Vet(ctx context.Context) error {
	vet := u.infra.Capabilities().Vet
	if vet == nil {
		return nil
	}
	m, err := model(ctx, u.cluster, u.Next, u.Assignments)
	if err != nil {
		return err
	}
	return vet(ctx, m)
}

// model returns what should exist in the cloud. published need not be stored yet.
func model(ctx context.Context, c *access.Cluster, published *state.Revision, assignments *state.Assignments) (cloud.Model, error) {
	m := cloud.Model{SSHKeys: published.SSHKeys}
	for _, name := range slices.Sorted(maps.Keys(assignments.Launch)) {
		launch := published
		if number := assignments.Launch[name]; number != published.Number {
			var err error
			if launch, err = c.Revision(ctx, number); err != nil {
				return m, err
			}
		}
		group, members := launch.Groups[name].Group, launch
		if current, ok := published.Groups[name]; ok {
			group.Min, group.Max, group.Hosts, members = current.Min, current.Max, current.Hosts, published
		}
		m.Groups = append(m.Groups, group)
		for _, etcd := range members.Cluster.Spec.EtcdClusters {
			for _, member := range etcd.Members {
				if member.InstanceGroup == name {
					m.Volumes = append(m.Volumes, cloud.VolumeSpec{Etcd: etcd.Name, Member: member})
				}
			}
		}
	}
	return m, nil
}

// converge is an update's part in the cloud. It fails, once that is done, if etcd cannot follow.
func converge(ctx context.Context, c *access.Cluster, infra cloud.Infra, published *state.Revision, assignments *state.Assignments, planOnly bool) (engine.Results, error) {
	results, err := convergeCloud(ctx, c, infra, published, assignments, planOnly)
	if err != nil {
		return results, err
	}
	return results, checkShrink(ctx, c, published, assignments)
}

// convergeCloud creates and changes what is wanted, and only then removes what is not.
// Apart from deleting the cluster, nothing else removes a resource from a cloud.
func convergeCloud(ctx context.Context, c *access.Cluster, infra cloud.Infra, published *state.Revision, assignments *state.Assignments, planOnly bool) (engine.Results, error) {
	defer live.Await(ctx, "the cloud's resources")()
	m, err := model(ctx, c, published, assignments)
	if err != nil {
		return nil, err
	}
	wanted, err := infra.Resources(ctx, m)
	if err != nil {
		return nil, err
	}
	results, err := run(ctx, wanted, planOnly, c.Env.Progress)
	if err != nil {
		return results, err
	}
	var notStarted error
	if !planOnly {
		if err := StoreOutputs(ctx, c, infra); err != nil {
			return results, err
		}
		if start := infra.Capabilities().Start; start != nil {
			notStarted = start(ctx)
		}
		if notStarted != nil && !errors.As(notStarted, new(*cloud.NotStartedError)) {
			return results, notStarted
		}
	}
	owned, err := cloud.Unwanted(ctx, infra, wanted)
	if err != nil {
		return results, fmt.Errorf("list the cluster's resources: %w", err)
	}
	if len(owned) > 0 {
		if err := releaseVolumes(ctx, c, infra, m, published, planOnly); err != nil {
			return results, err
		}
	}
	removed, err := run(ctx, cloud.Removals(owned), planOnly, c.Env.Progress)
	return append(results, removed...), cmp.Or(err, notStarted)
}

func run(ctx context.Context, resources []engine.Resource, planOnly bool, progress io.Writer) (engine.Results, error) {
	return runWith(ctx, resources, engine.Options{PlanOnly: planOnly, StopOnFailure: true}, progress)
}

func runWith(ctx context.Context, resources []engine.Resource, opts engine.Options, progress io.Writer) (engine.Results, error) {
	said := map[engine.ID]string{}
	results, err := engine.Run(ctx, resources, engine.Options{
		PlanOnly: opts.PlanOnly, StopOnFailure: opts.StopOnFailure, RetryTimeout: retryTimeout,
		Observe: func(r engine.Result) {
			switch {
			case r.State == engine.Changed:
				fmt.Fprintf(progress, "%sd %s\n", r.Change.Action, r.ID)
			case r.State == engine.Retrying && said[r.ID] != r.Err.Error():
				said[r.ID] = r.Err.Error()
				fmt.Fprintf(progress, "waiting for %s (up to %s): %v\n", r.ID, retryTimeout, r.Err)
			}
		},
	})
	if err != nil {
		return results, err
	}
	return results, results.Err()
}
