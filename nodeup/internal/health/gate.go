package health

import (
	"context"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/report"
)

const (
	// A gate asks often while a boot may be nearly done, and then slowly enough for thousands of machines.
	eagerPeriod = 100 * time.Millisecond
	eagerFor    = 30 * time.Second
	calmPeriod  = time.Second
	// patience is how long a gate stays shut. After it the service starts, and says for itself what is wrong.
	patience = 3 * time.Minute
)

// Gate holds back a service's first start until what it needs answers. Started sooner, the service
// would enter a back-off, its own or the kubelet's, that outlasts its cause.
type Gate struct {
	ID    engine.ID
	Cause report.Cause
	// For names what is awaited, and Probe asks it.
	For   string
	Probe func(context.Context) error
	// Passed reports whether the service was ever started, so that a reboot or a repair waits for nothing.
	Passed   func() bool
	Requires []engine.ID
}

// Gates remembers which gates are open. Wake is called with a gate's ID when it opens.
type Gates struct {
	Wake func(...engine.ID)

	mu      sync.Mutex
	reasons map[engine.ID]error // why a gate is shut; nil once it is open
}

// Resource declares a gate. While it is shut, its Plan fails at once with ErrWaiting.
func (gs *Gates) Resource(g Gate) engine.Resource {
	return engine.Func{Name: g.ID, Requires: g.Requires, Compare: func(ctx context.Context) (*engine.Change, error) {
		if g.Passed() {
			return nil, nil
		}
		gs.mu.Lock()
		reason, known := gs.reasons[g.ID]
		gs.mu.Unlock()
		if !known {
			reason = g.Probe(ctx)
			if gs.note(g.ID, reason); reason != nil {
				go gs.poll(context.WithoutCancel(ctx), g)
			}
		}
		if reason != nil {
			return nil, Waiting(g.Cause, g.For, reason)
		}
		return nil, nil
	}}
}

func (gs *Gates) note(id engine.ID, reason error) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if gs.reasons == nil {
		gs.reasons = map[engine.ID]error{}
	}
	gs.reasons[id] = reason
}

func (gs *Gates) poll(ctx context.Context, g Gate) {
	for start := time.Now(); time.Since(start) < patience; {
		if time.Since(start) < eagerFor {
			time.Sleep(eagerPeriod)
		} else {
			time.Sleep(calmPeriod)
		}
		reason := g.Probe(ctx)
		if reason == nil {
			break
		}
		gs.note(g.ID, reason)
	}
	gs.note(g.ID, nil)
	gs.Wake(g.ID)
}
