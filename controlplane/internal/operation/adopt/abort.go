package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/channels"
	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/operation/adopt/kops"
	"github.com/keelson/keelson/controlplane/internal/operation/update"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/drain"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
)

// MayAbort fails once the adoption is committed.
func (a *Adoption) MayAbort() error {
	if a.Begun() && !a.state().Stage.Reversible() {
		return fmt.Errorf("the adoption of %s is committed, and kOps cannot have it back", a.Name)
	}
	return nil
}

// Abort gives the cluster back to kOps, with all that was written meanwhile, and leaves nothing of Keelson's.
func (a *Adoption) Abort(ctx context.Context) error {
	if !a.Begun() { // An abort may have been killed just before its last step.
		return a.folder().Delete(ctx, state.LockKey)
	}
	err := a.c.LockedUnchecked(ctx, "adopt cluster --abort", func(ctx context.Context) error {
		return a.reread(ctx, func(ctx context.Context) error {
			if err := a.MayAbort(); err != nil {
				return err
			}
			if !a.c.Record.Deleting {
				if err := a.giveBack(ctx); err != nil {
					return err
				}
			}
			return a.leaveStore(ctx)
		})
	})
	if err != nil {
		return err
	}
	return a.folder().Delete(ctx, state.LockKey)
}

func (a *Adoption) giveBack(ctx context.Context) error {
	if err := a.edit(ctx, func(s *state.Adoption) { s.Aborting = true }); err != nil {
		return err
	}
	// Nothing in the cloud or the cluster changes before the first revision is published.
	if _, err := a.c.Published(ctx); errors.Is(err, access.ErrNotPublished) {
		return nil
	}
	if a.state().Stage == cloud.Borrowed {
		for _, part := range []func(context.Context) error{a.spare, a.driveBack, a.leaveCluster} {
			if err := part(ctx); err != nil {
				return err
			}
		}
		if err := a.edit(ctx, func(s *state.Adoption) { s.Stage = cloud.Returning }); err != nil {
			return err
		}
	}
	a.say("step: remove what Keelson added to the cloud")
	return update.Sync(ctx, a.c)
}

// driveBack does nothing if no machine is or could be Keelson's. Then what failed to be added cannot fail the abort too.
func (a *Adoption) driveBack(ctx context.Context) error {
	machines, err := a.machines(ctx)
	if s := a.state(); err != nil || len(s.Switched) == 0 && s.Replacing == "" && !s.Joining && !slices.ContainsFunc(machines, ours) {
		return err
	}
	return a.drive(ctx)
}

// spare puts a machine of kOps' that was about to be replaced back into service.
func (a *Adoption) spare(ctx context.Context) error {
	machines, err := a.inherited(ctx)
	i := slices.IndexFunc(machines, func(m cloud.Machine) bool { return m.ID == a.state().Replacing })
	if err != nil || i < 0 {
		return err
	}
	a.say("step: put %s back into service", machines[i].ID)
	if err := a.edit(ctx, func(s *state.Adoption) { switchGroups(s, machines[i].Group) }); err != nil {
		return err
	}
	if err := update.Sync(ctx, a.c); err != nil {
		return err
	}
	w, err := a.open(ctx, nil)
	if err != nil {
		return err
	}
	if drainer, ok := w.infra.Capabilities().Balancer.(cloud.Drainer); ok {
		err = drainer.Register(ctx, machines[i])
	}
	if err = cmp.Or(err, w.editNode(ctx, machines[i].Node, drain.Roll.Uncordon)); err != nil {
		return err
	}
	return a.edit(ctx, func(s *state.Adoption) { s.Replacing, s.Drained = "", false })
}

// leaveCluster removes Keelson's addons, and only then the labels that kept them off kOps' Nodes.
func (a *Adoption) leaveCluster(ctx context.Context) error {
	a.say("step: remove what Keelson added to Kubernetes")
	w, err := a.open(ctx, nil)
	if err != nil {
		return err
	}
	addons, err := channels.New(w.config, channels.Options{Owner: "keelson"})
	if err != nil {
		return err
	}
	return a.until(ctx, func() (string, bool, error) {
		installed, err := addons.List(ctx)
		for _, addon := range installed {
			if slices.Contains(ownAddons(), addon.Name) {
				if status, err := addons.Remove(ctx, addon.Name, false); err != nil || status.Failed {
					return "the removal of addon " + addon.Name + ": " + status.Reason, false, err
				}
			}
		}
		nodes, listErr := w.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: inheritedLabel})
		if err = cmp.Or(err, listErr); err != nil {
			return "", false, err
		}
		for _, n := range nodes.Items {
			err = cmp.Or(err, w.editNode(ctx, n.Name, unlabel))
		}
		return "", false, err
	})
}

// leaveStore puts kOps' spec back, and removes Keelson's objects, of which the record is the last.
func (a *Adoption) leaveStore(ctx context.Context) error {
	a.say("step: give kOps its spec back")
	config, version, err := store.Read(ctx, a.folder(), kops.Config)
	if err == nil && string(config) == fence {
		if config, _, err = store.Read(ctx, a.archive(), kops.Config); err == nil {
			_, err = store.Write(ctx, a.folder(), kops.Config, config, store.If(version))
		}
	}
	if err == nil && !a.c.Record.Deleting {
		err = update.MarkDeleting(ctx, a.c)
	}
	if err != nil {
		return fmt.Errorf("put kOps' %s back: %w", kops.Config, err)
	}
	entries, err := a.c.State.Store.List(ctx, "")
	for _, e := range entries {
		if err == nil && state.IsKeelsons(e.Key) && !slices.Contains([]string{state.RecordKey, state.CopiesPrefix + state.RecordKey, state.LockKey}, e.Key) {
			err = a.c.State.Store.Delete(ctx, e.Key)
		}
	}
	if err != nil {
		return err
	}
	return a.c.State.Record().Purge(ctx)
}
