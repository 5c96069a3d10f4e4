package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/local/api"
)

// keepGroups tries again while a group cannot launch, and sleeps otherwise.
func (d *daemon) keepGroups() {
	failing := func(state *api.State) bool {
		for _, group := range state.Groups {
			if group.LaunchError != "" {
				return true
			}
		}
		return false
	}
	for d.await(d.ctx, failing) == nil && d.pause() {
		d.report("fill groups", d.update(func(*api.State) error { return nil }))
	}
}

func (d *daemon) putGroup(_ context.Context, template api.Template) error {
	return d.update(func(state *api.State) error {
		group := state.Groups[template.Name]
		if group == nil {
			group = &api.Group{}
			state.Groups[template.Name] = group
		}
		group.Template, group.RetryAt = template, time.Time{}
		group.Desired = max(min(group.Desired, group.Max), group.Min, len(state.Live(group.Name)))
		return nil
	})
}

func (d *daemon) deleteGroup(ctx context.Context, name string) error {
	var ids []string
	err := d.update(func(state *api.State) error {
		delete(state.Groups, name)
		for id, m := range state.Machines {
			if m.Group == name {
				m.State, ids = cloud.Terminating, append(ids, id)
			}
		}
		return nil
	})
	for _, id := range ids {
		err = errors.Join(err, d.settle(id, nil))
	}
	return errors.Join(err, ctx.Err())
}

func (d *daemon) surge(_ context.Context, count api.Count) error {
	return d.update(func(state *api.State) error {
		group := state.Groups[count.Group]
		if group == nil {
			return fmt.Errorf("cluster %s has no group %q", state.Settings.Cluster, count.Group)
		}
		group.Desired = max(count.Count, len(state.Live(group.Name)))
		return state.Fault(api.FaultAPI)
	})
}

func (d *daemon) remove(_ context.Context, removal api.Removal) error {
	if err := d.state().Fault(api.FaultAPI); err != nil {
		return err
	}
	return d.retire(removal, true)
}

func (d *daemon) terminate(_ context.Context, id string) error {
	if _, err := find(d.state(), id); err != nil {
		return err
	}
	return d.retire(api.Removal{ID: id}, false)
}

// replace is the control plane's way to terminate a machine, which it may do only in a group that says so.
func (d *daemon) replace(_ context.Context, id string) error {
	state := d.state()
	m := state.Machines[id]
	if m == nil {
		return nil
	}
	if group := state.Groups[m.Group]; group == nil || !group.AutoRepair {
		return fmt.Errorf("%w: group %s has no autoRepair, so the control plane may not replace %s", api.ErrForbidden, m.Group, id)
	}
	return d.retire(api.Removal{ID: id}, false)
}

// retire returns once the machine is gone. Its replacement starts meanwhile, as in a cloud. With orderly, a machine
// behind the balancer first gets to shut down, as in a cloud too. Any other has nothing to hand over after its drain.
func (d *daemon) retire(removal api.Removal, orderly bool) error {
	return d.settle(removal.ID, func(state *api.State) error {
		m := state.Machines[removal.ID]
		if m == nil || m.State == cloud.Terminating {
			return nil
		}
		m.ShuttingDown = orderly && m.State == cloud.Running && slices.Contains(cloud.APIListener().Roles, m.Role)
		m.State = cloud.Terminating
		if group := state.Groups[m.Group]; group != nil && removal.Shrink {
			group.Desired--
		}
		return nil
	})
}
