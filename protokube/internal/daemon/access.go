package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/keelson/keelson/internal/protocol/accounts"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/mirror"
	"github.com/keelson/keelson/protokube/internal/viewer"
)

func (d *Daemon) renewViewerCredential(ctx context.Context) {
	const resource, idlePause = "the viewers' credential", 10 * time.Minute
	defer d.problems.Set(resource, "", nil)
	for {
		changed, read := d.mirror.Changed.Next(), time.Now()
		calling, cancel := context.WithTimeout(ctx, mirror.Timeout)
		err := viewer.Renew(calling, d.opts.State.ViewerCredential(), d.mirror.Snapshot().Authorities[pki.Wire], time.Now())
		cancel()
		pause := time.Minute
		if d.problems.Set(resource, report.StoreUnreadable, err); err != nil {
			pause, read = 2*time.Second, time.Time{}
		}
		idle, cancel := context.WithTimeout(ctx, idlePause)
		d.bell.Wait(idle, read, pause, changed)
		if cancel(); ctx.Err() != nil {
			return
		}
	}
}

// sweepUsers ends the access of users that have expired or were deleted, also of those that a restore brings back.
func (d *Daemon) sweepUsers(ctx context.Context) {
	const resource, period = "the users' accounts", time.Second
	api, err := accounts.New(d.api.Config())
	if d.problems.Set(resource, report.ProtokubeFailed, err); err != nil {
		return
	}
	defer d.problems.Set(resource, "", nil)
	var known knownUsers
	for wait.Sleep(ctx, period) {
		calling, cancel := context.WithTimeout(ctx, sweepTimeout)
		var err error
		if !d.noStrays(calling, api, &known) {
			err = api.Sweep(calling, d.opts.State.Users(), time.Now(), d.mirror.Refresh)
		}
		cancel()
		if errors.Is(err, accounts.ErrNoAPI) { // An API that is away is nodeup's to report.
			err = nil
		}
		d.problems.Set(resource, report.StoreUnreadable, mirror.Blame(err))
	}
}

// knownUsers are the store's, as of a time.
type knownUsers struct {
	users *state.Users
	read  time.Time
}

// noStrays spares an idle cluster a read of the store at each sweep. What is known may be out of date, so nothing is removed by it.
func (d *Daemon) noStrays(ctx context.Context, api *accounts.Client, known *knownUsers) bool {
	now := time.Now()
	if !d.bell.Unchanged(now) {
		return false
	}
	names, err := api.List(ctx)
	if err != nil || len(names) == 0 {
		return err == nil
	}
	if !d.bell.Unchanged(known.read) {
		users, _, err := d.opts.State.Users().GetOrZero(ctx)
		if err != nil {
			return false
		}
		*known = knownUsers{users, now}
	}
	return len(accounts.Strays(names, known.users, now)) == 0
}

// sweepTimeout is short, so that a call to an API server that was stopped does not delay the first sweep after a restore.
const sweepTimeout = 5 * time.Second
