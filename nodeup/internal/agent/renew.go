package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/nodeup/internal/credential"
	"github.com/keelson/keelson/nodeup/internal/record"
)

// turnPatience bounds the wait for a turn, and how long one is held for services that do not come back.
const turnPatience = 2 * time.Minute

func (a *Agent) need(r record.Record) credential.Need {
	return credential.Need{
		Revision: r.Revision.Applied.Number, Config: r.Revision.Applied.Config, Fallback: r.Revision.LastGood.Config,
		Trust: r.Trust, Address: r.Self.Address, Now: a.Host.Now(),
	}
}

func (a *Agent) renewalDue(r record.Record) bool {
	return r.Revision.Applied.Config != nil && r.Pause == nil && a.client.Load() != nil && !r.Credentials.Serves(a.need(r))
}

// renew also wakes once a minute, because the clock may jump, and timers stand still in a suspended machine.
func (a *Agent) renew(ctx context.Context) {
	for ctx.Err() == nil {
		changed := a.changes.next()
		r, pause := a.record.Get(), time.Minute
		if a.renewalDue(r) {
			a.persist(ctx, troubleCredentials, func() error { return a.renewOnce(ctx) })
			continue
		}
		if until := r.Credentials.RenewAt.Sub(a.Host.Now()); until > 0 {
			pause = min(pause, until)
		}
		wait(ctx, changed, pause)
	}
}

func (a *Agent) renewOnce(ctx context.Context) error {
	a.refreshing.Lock()
	unlock := a.refreshing.Unlock
	defer func() { unlock() }()
	r := a.record.Get()
	if !a.renewalDue(r) {
		return nil
	}
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	next, err := r.Credentials.Refresh(call, *a.client.Load(), a.need(r))
	if err != nil {
		return err
	}
	// A control plane that is down has nothing to lose, and must not wait for its peers.
	takeTurn := r.Credentials.RestartsControlPlane(next, r.Revision.Applied.Config) && a.look(ctx).apiReady
	if takeTurn {
		release, err := a.turn(ctx, r.Credentials)
		if err != nil {
			return err
		}
		defer release()
	}
	a.update(func(r *record.Record) { r.Credentials = next })
	a.Log.Info("new credentials", "trust", next.Trust.Digest, "renewAt", next.RenewAt)
	unlock()
	unlock = func() {}
	for deadline := time.Now().Add(turnPatience); takeTurn && ctx.Err() == nil && time.Now().Before(deadline); {
		changed := a.changes.next()
		if a.board.view().loaded == a.record.Get().Credentials {
			break
		}
		wait(ctx, changed, time.Until(deadline))
	}
	return nil
}

// turn waits for permission to restart the control plane. Near expiry it goes without, since that would be worse.
func (a *Agent) turn(ctx context.Context, old *credential.Set) (release func(), err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	patience := min(turnPatience, max(old.UrgentAt().Sub(a.Host.Now()), time.Second))
	timer := time.AfterFunc(patience, func() { cancel(errors.New("another machine holds it")) })
	end, err := (*a.client.Load()).Turn(ctx)
	if timer.Stop() && err == nil {
		return func() { end(); cancel(nil) }, nil
	}
	cancel(err)
	if err = context.Cause(ctx); a.Host.Now().Before(old.UrgentAt()) {
		return nil, fmt.Errorf("wait for a turn to restart the control plane: %w", err)
	}
	a.Log.Warn("restarting the control plane out of turn, before its certificates expire", "error", err)
	return func() {}, nil
}
