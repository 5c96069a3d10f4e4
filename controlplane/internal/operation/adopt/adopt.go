// Package adopt takes over a running kOps cluster.
//
// Until the commit it only adds to what kOps made, and replaces control-plane machines one at a time, as kOps' own roll does.
// Each step stores its intent in the cluster's record, and the next follows from what is observed. So a run may be killed
// anywhere, and is finished or undone by the next, from any computer.
package adopt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/operation/etcd"
	"github.com/keelson/keelson/controlplane/internal/operation/roll"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/planner"
	"github.com/keelson/keelson/controlplane/internal/operation/update"
	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
)

// Adoption is one cluster on its way from kOps to Keelson.
type Adoption struct {
	Env  access.Env
	Name string
	// Stores opens the places where kOps keeps keys, secrets and backups.
	Stores store.Backends
	Out    *live.View
	// Timeout is how long any one wait may last.
	Timeout time.Duration
	// API, if set, is the way to the Kubernetes API. Agents, if set, stands in for Keelson's machines.
	API    *rest.Config
	Agents Agents

	// c is nil while the cluster is wholly kOps'.
	c *access.Cluster
}

// Agents is what an adoption asks of the control-plane machines once they are Keelson's.
type Agents interface {
	// Backup has a snapshot of an etcd cluster stored and verified.
	Backup(ctx context.Context, c *access.Cluster, etcd string) error
	// Roll takes them to the published revision.
	Roll(ctx context.Context, c *access.Cluster) error
}

type agents struct{ *Adoption }

func (agents) Backup(ctx context.Context, c *access.Cluster, name string) error {
	_, err := etcd.Backup(ctx, c, name, "before the adoption is committed")
	return err
}

func (a agents) Roll(ctx context.Context, c *access.Cluster) error {
	var opts roll.Options
	opts.Roles, opts.ValidateCount, opts.ValidationTimeout, opts.DrainTimeout = []nodeconfig.Role{nodeconfig.ControlPlane}, 2, a.Timeout, a.Timeout
	_, err := roll.Run(ctx, c, opts, a.Out, func(*planner.Plan) {})
	return err
}

// Open finds out whose the cluster is. It comes before any other method.
func (a *Adoption) Open(ctx context.Context) (err error) {
	if a.Env.Adopting = true; a.Agents == nil {
		a.Agents = agents{a}
	}
	switch a.c, err = a.Env.Open(ctx, a.Name); {
	case errors.Is(err, access.ErrForeign):
		return nil
	case err == nil && a.c.Record.Adoption == nil:
		return fmt.Errorf("cluster %s was made by Keelson, and needs no adopting", a.Name)
	}
	return err
}

// Begun reports whether anything has been changed.
func (a *Adoption) Begun() bool { return a.c != nil }

func (a *Adoption) state() state.Adoption { return *a.c.Record.Adoption }

// folder is the cluster's part of the store as kOps sees it.
func (a *Adoption) folder() store.Store { return store.Under(a.Env.Store, a.Name) }

// archive holds what Keelson has taken out of kOps' part of the folder.
func (a *Adoption) archive() store.Store {
	return store.Under(a.c.State.Store, state.CopiesPrefix+"replaced/kops")
}

func (a *Adoption) say(format string, args ...any) { a.Out.Print(fmt.Sprintf(format, args...)) }

// edit stores a change to the record, which is the intent of what follows.
func (a *Adoption) edit(ctx context.Context, change func(*state.Adoption)) error {
	record, err := a.c.State.Record().Update(ctx, func(r *state.Record) error {
		change(r.Adoption)
		return nil
	})
	if err == nil {
		a.c.Record = record
	}
	return err
}

// locked runs f under the cluster's lock, with the record as the last holder left it.
func (a *Adoption) locked(ctx context.Context, purpose string, f func(context.Context) error) error {
	return a.c.Locked(ctx, purpose, func(ctx context.Context) error { return a.reread(ctx, f) })
}

func (a *Adoption) reread(ctx context.Context, f func(context.Context) error) error {
	record, _, err := a.c.State.Record().Get(ctx)
	if err != nil {
		return err
	}
	if record.UID != a.c.Record.UID {
		return fmt.Errorf("the adoption of %s was begun anew meanwhile; run the command again", a.Name)
	}
	a.c.Record = record
	return f(ctx)
}

// parse completes a stored spec.
func (a *Adoption) parse(c *access.Cluster) (*cluster.Set, error) {
	set, found := cluster.Read(a.Name, c.Record.Documents, cluster.Options{Providers: a.Env.Providers})
	return set, found.Err()
}

// publish is `update cluster --yes`.
func (a *Adoption) publish(ctx context.Context) error {
	set, err := a.parse(a.c)
	if err != nil {
		return err
	}
	u, err := update.Prepare(ctx, a.c, set)
	if err == nil {
		_, err = u.Apply(ctx)
	}
	return err
}

// committed fails unless kOps can no longer have the cluster back.
func (a *Adoption) committed() error {
	if !a.Begun() || a.state().Stage.Reversible() {
		return fmt.Errorf("that cannot be undone, so it comes after `keelson adopt cluster %s --commit --yes`", a.Name)
	}
	return nil
}

// Run goes as far as can be undone. For a cluster that is wholly kOps', plan is what Check returned.
func (a *Adoption) Run(ctx context.Context, plan *Plan) error {
	if !a.Begun() {
		if err := a.begin(ctx, plan); err != nil {
			return err
		}
	}
	return a.locked(ctx, "adopt cluster", func(ctx context.Context) error {
		switch s := a.state(); {
		case s.Aborting:
			return fmt.Errorf("the cluster is on its way back to kOps; finish that with `keelson adopt cluster %s --abort --yes`", a.Name)
		case s.Stage != cloud.Borrowed:
			return nil
		case !s.Imported:
			if err := a.importAll(ctx); err != nil {
				return err
			}
		}
		if err := a.publishFirst(ctx); err != nil {
			return err
		}
		return a.drive(ctx)
	})
}

// publishFirst leaves a published revision as it is, so that another release of keelson can go on with the adoption.
func (a *Adoption) publishFirst(ctx context.Context) error {
	if _, err := a.c.Published(ctx); !errors.Is(err, access.ErrNotPublished) {
		return err
	}
	a.say("step: add what Keelson's machines need")
	return a.publish(ctx)
}
