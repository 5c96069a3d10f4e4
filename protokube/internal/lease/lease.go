// Package lease lets one machine at a time lead the others, or restart a control-plane service.
package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
)

const (
	renewInterval = 3 * time.Second
	storeTimeout  = 5 * time.Second
)

// ErrNoQuorum means that leases lie in etcd, which cannot answer. That is etcd's fault to report, not the store's.
var ErrNoQuorum = errors.New("this machine's member of etcd has no quorum")

// lease takes and renews one lease in the store. It is not safe for concurrent use.
type lease struct {
	state.Contender[state.Lease]
	// term is how long another's lease must be seen unchanged before it is taken.
	term time.Duration
	// rester holds the lease, if that was resting when it was last read.
	rester string
	// rungFor is the version of the lease against which this machine last rang the bell, which it had done at rung.
	rungFor store.Version
	rung    time.Time
}

func newLease(object state.Object[state.Lease], term time.Duration) *lease {
	return &lease{Contender: state.Contender[state.Lease]{Object: object}, term: term}
}

// try takes or renews the lease for a machine if it may, and returns who holds it. That is empty after a lost race.
func (l *lease) try(ctx context.Context, machine string) (holder string, err error) {
	return l.tryAs(ctx, machine, state.Format)
}

// tryAs is try for a lease of either version.
func (l *lease) tryAs(ctx context.Context, machine string, version int) (holder string, err error) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	taken, err := l.Try(ctx, func(current *state.Lease, unchanged time.Duration) *state.Lease {
		expired := unchanged >= l.term
		if l.rester = ""; current.Version == state.RestingLease {
			l.rester, expired = current.Holder, l.challenged() && start.Sub(l.rung) >= restTerm
		}
		if current.Holder != "" && current.Holder != machine && !expired {
			holder = current.Holder
			return nil
		}
		return &state.Lease{Version: version, Holder: machine, Writes: current.Writes + 1}
	})
	if err != nil {
		return "", fmt.Errorf("take the lease %s: %w", l.Object.Key, err)
	}
	if taken {
		holder, l.rester = machine, ""
	}
	return holder, nil
}

// release spares the next holder the wait. If it fails, the lease lapses.
func (l *lease) release(ctx context.Context, machine string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout/2)
	defer cancel()
	_, _ = l.Object.Update(ctx, func(current *state.Lease) error {
		if current.Holder == machine {
			current.Version, current.Holder = state.Format, ""
			current.Writes++
		}
		return nil
	})
}
