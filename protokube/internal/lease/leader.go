package lease

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/bell"
)

const (
	leaderTerm = 15 * time.Second
	// leadFor is how long a leader works after it began a renewal. The rest of the term is for its work to stop.
	leadFor = 12 * time.Second

	leaderResource = "leader lease"
)

// Election chooses the leader among the protokubes. While the store is down there is none.
type Election struct {
	Lease    state.Object[state.Lease]
	Self     string
	Problems *report.Board
	// Without a Bell the lease never rests, and Peers may be nil too.
	Bell  *bell.Watch
	Peers Peers

	resting atomic.Bool
	mu      sync.Mutex
	holder  string
	until   time.Time
}

// Leader returns the ID of the machine that leads, as far as this one knows, or nothing.
func (e *Election) Leader() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Now().After(e.until) {
		return ""
	}
	return e.holder
}

// Leads reports whether this machine is the leader.
func (e *Election) Leads() bool { return e.Leader() == e.Self }

// Run takes part until the context ends. It calls lead each time this machine becomes the leader,
// with a context that ends before another can.
func (e *Election) Run(ctx context.Context, lead func(context.Context)) {
	l := newLease(e.Lease, leaderTerm)
	for !e.trusts(ctx, l) && e.renew(ctx, l, false) || wait.Sleep(ctx, time.Second) {
		if !e.Leads() {
			continue
		}
		e.serve(ctx, l, lead)
		if ctx.Err() != nil {
			l.release(ctx, e.Self)
			return
		}
	}
}

// serve runs one spell as the leader, and returns when its work has stopped.
func (e *Election) serve(ctx context.Context, l *lease, lead func(context.Context)) {
	var work sync.WaitGroup
	defer work.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	expiry := time.AfterFunc(time.Until(e.until), cancel)
	defer expiry.Stop()
	work.Go(func() { lead(ctx) })
	for pause := renewInterval; e.Leads() && wait.Sleep(ctx, pause); {
		pause = time.Second
		silence, rests := e.Bell.Silence()
		rests = rests && !e.Peers.Outdated(ctx)
		if !e.renew(ctx, l, rests) {
			continue
		}
		expiry.Reset(time.Until(e.until))
		if pause = renewInterval; rests {
			e.rest(ctx, silence.Version, expiry)
			pause = 0
		}
	}
}

// renew reports whether it took or renewed the lease.
// A resting one comes at least renewInterval after any other, so that even if its answer is lost the work stops within restFor.
func (e *Election) renew(ctx context.Context, l *lease, rests bool) bool {
	start, version, lasts := time.Now(), state.Format, leadFor
	if rests {
		version, lasts = state.RestingLease, restFor
	}
	holder, err := l.tryAs(ctx, e.Self, version)
	problem := err
	if errors.Is(err, ErrNoQuorum) {
		problem = nil
	}
	e.Problems.Set(leaderResource, report.StoreUnreadable, problem)
	if err != nil {
		return false
	}
	e.set(holder, start.Add(lasts))
	return holder == e.Self
}

func (e *Election) set(holder string, until time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.holder, e.until = holder, until
}
