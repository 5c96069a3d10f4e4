package state

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/stored/store"
)

// The bell is the one object that an idle protokube polls. It is rewritten, or rung, before each write of an object
// that protokube follows, and protokube then reads them all for BellEcho. So a writer may be killed at any point.
// protokube creates the bell, and never stops reading while there is none.
const (
	BellKey = LeasesPrefix + "bell.json"
	// BellEcho is how long after a ring the writes that it announced can still land.
	BellEcho = 30 * time.Second
	// A ring also announces the writes that begin within ringCovers. One that ends after ringLasts rings again.
	ringCovers = 10 * time.Second
	ringLasts  = 20 * time.Second
)

// ErrNoBell means that some who write to the cluster's folder may not ring: it has the first release's layout, or is a replica.
var ErrNoBell = errors.New("the store has no bell")

type bell struct {
	Version int `json:"version"`
	// Ring is random, so that no version of the bell comes twice.
	Ring string `json:"ring"`
}

// rings reports whether a write of the key is announced. The lock is among them, so that protokube stays awake through a command.
func rings(key string) bool {
	var c Cluster
	switch key {
	case RecordKey, KeysKey, SecretsKey, OutputsKey, AssignmentsKey, UsersKey, HandoverKey, LockKey, c.Bindings().Key, c.EtcdPermits().Key:
		return true
	}
	return false
}

// Bell returns the bell's version, which is empty if there is none yet.
func (c Cluster) Bell(ctx context.Context) (store.Version, error) {
	if err := c.checkBell(ctx); err != nil {
		return "", err
	}
	have, err := readRaw(ctx, c.folder.raw, BellKey)
	return have.Version, err
}

// Ring changes the bell from what it was at the call, and creates it if need be.
func (c Cluster) Ring(ctx context.Context) error {
	version, err := c.Bell(ctx)
	if err != nil {
		return err
	}
	return ring(ctx, c.folder.raw, version)
}

func (c Cluster) checkBell(ctx context.Context) error {
	flat, err := c.Flat(ctx)
	if flat || c.folder == nil {
		return ErrNoBell
	}
	return err
}

// ring has a condition so that a request which arrives late cannot bring an old version back.
func ring(ctx context.Context, raw store.Store, version store.Version) error {
	data, err := Object[bell]{raw, BellKey}.encode(&bell{Format, rand.Text()}, nil)
	if err == nil {
		_, err = store.Write(ctx, raw, BellKey, data, store.If(version))
	}
	if errors.Is(err, store.ErrConflict) {
		return nil // Another has rung since the read.
	}
	return err
}

// ringer rings for one writer, no more often than it must.
type ringer struct {
	mu sync.Mutex
	// rung is when the last ring began, by the wall clock, which goes on while a laptop sleeps.
	rung time.Time
}

// around announces a write, and makes it.
func (r *ringer) around(ctx context.Context, raw store.Store, key string, write func() (store.Version, error)) (store.Version, error) {
	if err := r.ringUnless(ctx, raw, ringCovers); err != nil {
		return "", fmt.Errorf("announce a write of %s: %w", key, err)
	}
	version, err := write()
	if late := r.ringUnless(ctx, raw, ringLasts); late != nil && err == nil {
		return version, fmt.Errorf("%s was stored, but not announced: %w", key, late)
	}
	return version, err
}

func (r *ringer) ringUnless(ctx context.Context, raw store.Store, within time.Duration) error {
	now := time.Now().Round(0)
	r.mu.Lock()
	age := now.Sub(r.rung)
	r.mu.Unlock()
	if 0 <= age && age < within {
		return nil
	}
	have, err := readRaw(ctx, raw, BellKey)
	if err == nil && have.Version != "" {
		err = ring(ctx, raw, have.Version)
	}
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.rung = now
	}
	return err
}
