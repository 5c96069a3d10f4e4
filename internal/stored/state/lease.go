package state

import (
	"context"
	"errors"
	"time"

	"github.com/keelson/keelson/internal/stored/store"
)

const leaderKey = LeasesPrefix + "leader.json"

// RestingLease is the Version of a leader's lease that holds without being rewritten, until the bell rings.
// A protokube that knows nothing of that cannot read the lease, and so never takes it for an expired one.
const RestingLease = 2

// Lease is the stored form of a lease that one machine holds at a time.
type Lease struct {
	Version int `json:"version"`
	// Holder is a machine's ID. It is empty once the lease is released.
	Holder string `json:"holder,omitempty"`
	Writes int    `json:"writes"`
}

// Contender competes for a lease in the store, whose stored form is T. A holder rewrites its lease every few seconds,
// and a lease has expired once a contender has seen it unchanged for its TTL, so no two clocks are ever compared.
// It is not safe for concurrent use.
type Contender[T any] struct {
	Object Object[T]

	seen  store.Version
	since time.Time
}

// Seen returns the version of the lease that Try read last.
func (c *Contender[T]) Seen() store.Version { return c.seen }

// Try reads the lease, and gives it to claim with how long this contender has seen it unchanged. If claim returns
// a lease, Try writes it and reports true, unless someone else has written since the read.
func (c *Contender[T]) Try(ctx context.Context, claim func(current *T, unchanged time.Duration) *T) (bool, error) {
	current, version, err := c.Object.GetOrZero(ctx)
	if err != nil {
		return false, err
	}
	if version != c.seen {
		c.seen, c.since = version, time.Now()
	}
	next := claim(current, time.Since(c.since))
	if next == nil {
		return false, nil
	}
	if _, err = c.Object.Put(ctx, next, store.If(version)); errors.Is(err, store.ErrConflict) {
		return false, nil
	}
	return err == nil, err
}
