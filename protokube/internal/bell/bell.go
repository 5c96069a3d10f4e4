// Package bell tells protokube's loops when the store is worth reading, since a bucket bills each call.
// It polls the store's bell, which writers ring first: see state.BellKey.
package bell

import (
	"context"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/wait"
)

const (
	// pollPeriod is as long as it can be for a change to reach machines within 2 s.
	pollPeriod = 1940 * time.Millisecond
	// passPeriod is how soon a change is found that nobody announced, such as an accident.
	passPeriod = time.Hour
	timeout    = 5 * time.Second
)

// Watch is safe for concurrent use. A nil one takes the store to be always changing.
type Watch struct {
	// Polled fires after each read of the bell.
	Polled wait.Signal

	cluster state.Cluster
	stirred wait.Signal

	mu sync.Mutex
	// stale is the latest time at which a read may have missed a write. While that lies ahead, protokube is awake.
	stale time.Time
	last  Silence
	// echo is when the writes that last.Version announced will all have landed.
	echo time.Time
}

// Silence says that the bell has not rung for long.
type Silence struct {
	Version store.Version
	// Heard is when the latest read that found this version began.
	Heard time.Time
}

// New returns a watch that is awake.
func New(cluster state.Cluster) *Watch {
	return &Watch{cluster: cluster, stale: time.Now().Add(state.BellEcho)}
}

// Run polls until the context ends. A bell that is absent or cannot be read keeps protokube awake; the mirror reports the store's faults.
func (w *Watch) Run(ctx context.Context) {
	// A protokube rings as it starts. A leader at rest then looks at its lease, which this one may have found lost and taken.
	owed := true
	for passed := time.Now(); ctx.Err() == nil; {
		start := time.Now()
		call, cancel := context.WithTimeout(ctx, timeout)
		version, err := w.cluster.Bell(call)
		cancel()
		w.hear(Silence{version, start})
		if err == nil && (owed || version == "") {
			owed = w.Ring(ctx) != nil
		}
		if time.Since(passed) >= passPeriod {
			passed = time.Now()
			w.Look()
		}
		wait.Sleep(ctx, pollPeriod-time.Since(start))
	}
}

func (w *Watch) hear(now Silence) {
	defer w.Polled.Fire()
	w.mu.Lock()
	rang := now.Version == "" || now.Version != w.last.Version
	if w.last = now; rang {
		w.echo = time.Now().Add(state.BellEcho)
	}
	w.mu.Unlock()
	if rang {
		w.Wake()
	}
}

// Ring wakes every protokube.
func (w *Watch) Ring(ctx context.Context) error {
	if w == nil {
		return state.ErrNoBell
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return w.cluster.Ring(ctx)
}

// Wake has this protokube's loops read the store for a while, as after a ring.
func (w *Watch) Wake() { w.stir(state.BellEcho) }

// Look has them read it once.
func (w *Watch) Look() { w.stir(0) }

func (w *Watch) stir(d time.Duration) {
	if w == nil {
		return
	}
	defer w.stirred.Fire()
	w.mu.Lock()
	defer w.mu.Unlock()
	if until := time.Now().Add(d); until.After(w.stale) {
		w.stale = until
	}
}

// Unchanged reports whether what a read found still holds, if it began at that time. It may be wrong for one poll after a write.
func (w *Watch) Unchanged(read time.Time) bool {
	if w == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return read.After(w.stale)
}

// Wait pauses a loop whose last read began at a time, which is zero if that read failed. After the pause it goes on waiting
// while the store is Unchanged. hurry, which may be nil, ends the wait at once. It reports whether ctx is still live.
func (w *Watch) Wait(ctx context.Context, read time.Time, pause time.Duration, hurry <-chan struct{}) bool {
	if w == nil {
		return wait.For(ctx, hurry, pause)
	}
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for paused := false; ; {
		var stirred <-chan struct{}
		if paused {
			if stirred = w.stirred.Next(); !w.Unchanged(read) {
				return ctx.Err() == nil
			}
		}
		select {
		case <-ctx.Done():
			return false
		case <-hurry:
			return ctx.Err() == nil
		case <-timer.C:
			paused = true
		case <-stirred:
		}
	}
}

// Silence returns the latest read of the bell, if no write that it announced can still land.
func (w *Watch) Silence() (Silence, bool) {
	if w == nil {
		return Silence{}, false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.last, w.last.Heard.After(w.echo)
}
