package lease

import (
	"context"
	"time"

	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/wait"
)

// In an idle cluster the leader's lease rests: it is not rewritten, and each read that finds the bell as it was before
// that lease was written renews it. Whoever wants a resting lease rings after it has read it, and then waits for restTerm.
// No read that began after that ring renews the lease, so its holder has either stopped by then, or rewritten it.
const (
	restTerm = 12 * time.Second
	// restFor is to restTerm what leadFor is to leaderTerm.
	restFor = 9 * time.Second
	// restFresh is how long after a renewal the leader still vouches for itself, so that a peer rings soon if it has lost the store.
	restFresh = 3 * time.Second
)

// Peers are the other protokubes. Their answers spare calls to the store, and no wrong one makes two leaders.
type Peers interface {
	// Rests reports whether the protokube on a machine answers, soon, that it Rests.
	Rests(ctx context.Context, machine string) bool
	// Outdated reports whether one answers that is too old to read a resting lease.
	Outdated(ctx context.Context) bool
}

// Rests reports whether this machine leads on a resting lease, which it has just renewed.
func (e *Election) Rests() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.resting.Load() && time.Until(e.until) > restFor-restFresh
}

// rest keeps a resting lease until the bell is no longer at the version that it had before the lease was written.
func (e *Election) rest(ctx context.Context, bell store.Version, expiry *time.Timer) {
	e.resting.Store(true)
	defer e.resting.Store(false)
	for checked := time.Now(); ; {
		polled := e.Bell.Polled.Next()
		silence, silent := e.Bell.Silence()
		if !silent || silence.Version != bell {
			return
		}
		if until := silence.Heard.Add(restFor); until.After(e.until) {
			e.set(e.Self, until)
			expiry.Reset(time.Until(until))
		}
		if !e.Bell.Unchanged(checked) {
			if checked = time.Now(); !e.intact(ctx) {
				return
			}
		}
		if !wait.For(ctx, polled, restFor) {
			return
		}
	}
}

// intact reports whether the store still has this machine's resting lease.
func (e *Election) intact(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	current, _, err := e.Lease.Get(ctx)
	return err == nil && current.Version == state.RestingLease && current.Holder == e.Self
}

// trusts reports whether the lease was last seen to rest, and its holder says that it still does. If it does not say so, trusts rings.
func (e *Election) trusts(ctx context.Context, l *lease) bool {
	if l.rester == "" || l.rester == e.Self || l.challenged() {
		return false
	}
	if e.Peers.Rests(ctx, l.rester) {
		e.Problems.Set(leaderResource, "", nil)
		return true
	}
	if e.Bell.Ring(ctx) == nil { // The next round tries again.
		l.rungFor, l.rung = l.Seen(), time.Now()
	}
	return false
}

// challenged reports whether this machine has rung since it read the lease that it saw last.
func (l *lease) challenged() bool { return l.rungFor != "" && l.rungFor == l.Seen() }
