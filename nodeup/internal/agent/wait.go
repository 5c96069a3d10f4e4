package agent

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/keelson/keelson/nodeup/internal/record"
)

// forever stands for no timer.
const forever = 24 * time.Hour

// broadcast wakes every waiter. The zero value is ready.
type broadcast struct {
	mu sync.Mutex
	c  chan struct{}
}

// next returns a channel that the next send closes. Take it before reading what it guards.
func (b *broadcast) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.c == nil {
		b.c = make(chan struct{})
	}
	return b.c
}

func (b *broadcast) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.c != nil {
		close(b.c)
		b.c = nil
	}
}

func poke(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// wait returns on a signal, after a time, or when the context ends.
func wait(ctx context.Context, signal <-chan struct{}, d time.Duration) {
	if d <= 0 {
		return
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-signal:
	case <-timer.C:
	}
}

// retryAfter returns the pause before the next try of something that has failed since a time.
// It is a small share of the wait so far, so it never outlasts its cause by much.
func retryAfter(since time.Time) time.Duration {
	d := min(max(time.Since(since)/30, 100*time.Millisecond), 5*time.Second)
	return d*3/4 + rand.N(d/2)
}

// await returns the record once it meets a condition, or when the context ends.
func (a *Agent) await(ctx context.Context, met func(record.Record) bool) record.Record {
	for {
		changed := a.changes.next()
		r := a.record.Get()
		if met(r) || ctx.Err() != nil {
			return r
		}
		wait(ctx, changed, forever)
	}
}

// persist calls try until it succeeds or the context ends, and shows its error as a problem meanwhile.
func (a *Agent) persist(ctx context.Context, t trouble, try func() error) {
	defer a.setTrouble(t, nil)
	for since := time.Now(); ctx.Err() == nil; wait(ctx, nil, retryAfter(since)) {
		err := try()
		if err == nil || ctx.Err() != nil {
			return
		}
		a.setTrouble(t, err)
	}
}
