// Package peer calls the other protokubes. It finds them in the roster, so it needs neither the store nor the cloud.
package peer

import (
	"cmp"
	"context"
	"net"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/protokube/internal/mirror"
	"github.com/keelson/keelson/protokube/internal/roster"
)

// timeout is how long a peer has to answer before it is left out.
const timeout = 3 * time.Second

// Set holds a client for each other protokube. It is safe for concurrent use.
type Set struct {
	Self string
	Port string
	// Dialer may be nil.
	Dialer wire.Dialer
	Mirror *mirror.Mirror
	Roster *roster.Roster

	mu      sync.Mutex
	clients map[route]*wire.Admin
}

type route struct{ address, trust string }

// Clients returns the peers by machine ID.
func (s *Set) Clients() map[string]*wire.Admin {
	snapshot := s.Mirror.Snapshot()
	s.mu.Lock()
	defer s.mu.Unlock()
	byID, kept := map[string]*wire.Admin{}, map[route]*wire.Admin{}
	for _, b := range s.Roster.View().ControlPlane() {
		if b.ID == s.Self {
			continue
		}
		r := route{net.JoinHostPort(b.Address, s.Port), snapshot.Trust.Digest}
		client := cmp.Or(kept[r], s.clients[r])
		if client == nil {
			client = wire.NewAdminThrough(s.Dialer, r.address, snapshot.Keys)
		}
		delete(s.clients, r)
		byID[b.ID], kept[r] = client, client
	}
	for _, old := range s.clients {
		old.Close()
	}
	s.clients = kept
	return byID
}

// Ask calls an admin path on every peer at once, and returns the answers that came in time.
func Ask[Out any](ctx context.Context, s *Set, path string) []Out {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var (
		calls   sync.WaitGroup
		mu      sync.Mutex
		answers []Out
	)
	for id, client := range s.Clients() {
		calls.Go(func() {
			// By its ID, because a machine that is gone may have left its address to another.
			if out, err := wire.Call[Out](ctx, client, wire.Only(id), path, struct{}{}); err == nil {
				mu.Lock()
				defer mu.Unlock()
				answers = append(answers, out)
			}
		})
	}
	calls.Wait()
	return answers
}
