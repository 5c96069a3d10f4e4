// Package lease lets one machine at a time lead the others, or restart a control-plane service.
package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/state"
	"github.com/keelson/keelson/internal/store"
)

const (
	renewInterval = 3 * time.Second
	storeTimeout  = 5 * time.Second
)

// lease takes and renews one lease in the store. It is not safe for concurrent use.
type lease struct {
	object state.Object[state.Lease]
	// term is how long another's lease must be seen unchanged before it is taken.
	term time.Duration

	seen  store.Version
	since time.Time
}

// try takes or renews the lease for a machine if it may, and returns who holds it. That is empty after a lost race.
func (l *lease) try(ctx context.Context, machine string) (holder string, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	current, version, err := l.object.GetOrZero(ctx)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", l.object.Key, err)
	}
	if version != l.seen {
		l.seen, l.since = version, time.Now()
	}
	if current.Holder != "" && current.Holder != machine && time.Since(l.since) < l.term {
		return current.Holder, nil
	}
	next := &state.Lease{Version: state.Format, Holder: machine, Writes: current.Writes + 1}
	switch _, err := l.object.Put(ctx, next, store.If(version)); {
	case errors.Is(err, store.ErrConflict):
		return "", nil
	case err != nil:
		return "", fmt.Errorf("write %s: %w", l.object.Key, err)
	}
	return machine, nil
}

// release spares the next holder the wait. If it fails, the lease lapses.
func (l *lease) release(ctx context.Context, machine string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout/2)
	defer cancel()
	_, _ = l.object.Update(ctx, func(current *state.Lease) error {
		if current.Holder == machine {
			current.Holder = ""
			current.Writes++
		}
		return nil
	})
}
