package adopt

import (
	"context"
	"fmt"
	"slices"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/stored/state"
)

// MayCommit fails unless every control-plane machine is Keelson's.
func (a *Adoption) MayCommit(ctx context.Context) error {
	if !a.Begun() || a.state().Stage == cloud.Borrowed && (a.state().Aborting || !a.state().Joining) || a.state().Stage == cloud.Returning {
		return fmt.Errorf("there is nothing to commit yet: first run `%s` to its end", a.command("--yes"))
	}
	if a.state().Stage != cloud.Borrowed {
		return nil
	}
	w, err := a.open(ctx, nil)
	if err != nil {
		return err
	}
	seen, err := w.observe(ctx)
	if err != nil {
		return err
	}
	if seen.Replacing != "" || !slices.ContainsFunc(seen.controlPlane(), ours) || slices.ContainsFunc(seen.controlPlane(), func(m cloud.Machine) bool { return !ours(m) }) {
		return fmt.Errorf("not every control-plane machine is Keelson's yet: first run `%s` to its end", a.command("--yes"))
	}
	return nil
}

// Commit ends the way back. etcd's members keep their names, and none restarts for it.
func (a *Adoption) Commit(ctx context.Context) error {
	if err := a.MayCommit(ctx); err != nil {
		return err
	}
	return a.locked(ctx, "adopt cluster --commit", func(ctx context.Context) error {
		if a.state().Stage == "" {
			return nil
		}
		if a.state().Stage.Reversible() {
			if err := a.passPointOfNoReturn(ctx); err != nil {
				return err
			}
		}
		a.say("step: take over the cloud's resources, and encrypt Secrets")
		for _, part := range []func(context.Context) error{a.ownKeys, a.publish} {
			if err := part(ctx); err != nil {
				return err
			}
		}
		a.say("step: restart the API servers in turn")
		return a.Agents.Roll(ctx, a.c)
	})
}

func (a *Adoption) passPointOfNoReturn(ctx context.Context) error {
	if err := a.MayCommit(ctx); err != nil {
		return err
	}
	if err := a.drive(ctx); err != nil { // It has nothing left to do but to see the control plane whole.
		return err
	}
	a.say("step: back up etcd")
	for name := range a.state().Etcd {
		if err := a.Agents.Backup(ctx, a.c, name); err != nil {
			return fmt.Errorf("back up etcd %s: %w", name, err)
		}
	}
	a.say("step: commit")
	return a.edit(ctx, func(s *state.Adoption) {
		s.Stage, s.Switched, s.Joining = cloud.Committed, nil, false
		for name, layout := range s.Etcd {
			layout.Shared, layout.PeerCA = false, ""
			s.Etcd[name] = layout
		}
	})
}

// ownKeys has one CA sign all of etcd's peers, and lets the next update make a key for Secrets.
func (a *Adoption) ownKeys(ctx context.Context) error {
	_, err := a.c.State.Keys().Update(ctx, func(keys *pki.Keys) error {
		for i, pair := range keys.Sets[pki.EtcdPeers] {
			if i > 0 && pair.Key != "" && keys.Rotation == nil {
				keys.Sets[pki.EtcdPeers][i].Key = ""
				keys.Serial++
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	_, err = a.c.State.Secrets().Update(ctx, func(secrets *state.Secrets) error {
		for i, secret := range secrets.Values {
			secrets.Values[i].Retired = secret.Retired || secret.Generated && string(secret.Data) == plainText
		}
		return nil
	})
	return err
}
