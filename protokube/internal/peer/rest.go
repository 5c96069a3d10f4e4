package peer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/protocol/wire"
)

// restTimeout is short, because it adds to the time in which a dead leader is replaced.
const restTimeout = time.Second

// Rests reports whether the protokube on a machine says that it leads on a resting lease.
func (s *Set) Rests(ctx context.Context, machine string) bool {
	client := s.Clients()[machine]
	if client == nil {
		return false
	}
	rests, err := askRests(ctx, client, machine)
	return rests && err == nil
}

// Outdated reports whether a peer answers that it does not know the question.
func (s *Set) Outdated(ctx context.Context) bool {
	var calls sync.WaitGroup
	var outdated atomic.Bool
	for id, client := range s.Clients() {
		calls.Go(func() {
			if _, err := askRests(ctx, client, id); errors.Is(err, wire.ErrNotFound) {
				outdated.Store(true)
			}
		})
	}
	calls.Wait()
	return outdated.Load()
}

func askRests(ctx context.Context, client *wire.Admin, machine string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, restTimeout)
	defer cancel()
	return wire.Call[bool](ctx, client, wire.Only(machine), wire.AdminRests, struct{}{})
}
