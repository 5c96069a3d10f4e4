package lease_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/versioned"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/bell"
	"github.com/keelson/keelson/protokube/internal/lease"
	"github.com/keelson/keelson/tests/testenv/memory"
)

// candidate is a protokube, with its own way to the store and to its peers.
type candidate struct {
	store.Store
	election *lease.Election
	field    *field
	// cut hangs its calls to the store, mute those that write, and deaf fails those to its peers. slow delays each call.
	cut, mute, deaf, slow atomic.Bool
}

type field struct {
	bucket     memory.Store
	candidates map[string]*candidate
	outdated   atomic.Bool
	working    atomic.Int32
	spells     atomic.Int32
	writes     atomic.Int32
}

func (c *candidate) travel(ctx context.Context, hangs bool) error {
	if hangs {
		<-ctx.Done()
	} else if c.slow.Load() {
		wait.Sleep(ctx, rand.N(600*time.Millisecond))
	}
	return ctx.Err()
}

func (c *candidate) Get(ctx context.Context, key string) (io.ReadCloser, store.Version, error) {
	if err := c.travel(ctx, c.cut.Load()); err != nil {
		return nil, "", err
	}
	body, version, err := c.Store.Get(ctx, key)
	if late := c.travel(ctx, false); late != nil {
		return nil, "", late
	}
	return body, version, err
}

func (c *candidate) Put(ctx context.Context, key string, body io.Reader, cond store.Condition) (store.Version, error) {
	if err := c.travel(ctx, c.cut.Load() || c.mute.Load()); err != nil {
		return "", err
	}
	c.field.writes.Add(1)
	version, err := c.Store.Put(ctx, key, body, cond)
	if late := c.travel(ctx, c.cut.Load()); late != nil {
		return "", late
	}
	return version, err
}

func (c *candidate) Rests(_ context.Context, machine string) bool {
	return !c.deaf.Load() && c.field.candidates[machine].election.Rests()
}

func (c *candidate) Outdated(context.Context) bool { return c.field.outdated.Load() }

// newField starts three candidates on a folder of either layout.
func newField(t *testing.T, flat bool) *field {
	f := &field{candidates: map[string]*candidate{}}
	folder := state.In(&f.bucket)
	if flat {
		folder = state.Cluster{Store: &f.bucket}
	}
	if _, err := folder.Record().Put(t.Context(), &state.Record{Version: state.Format}, store.Condition{}); err != nil {
		t.Fatal(err)
	}
	for n := range 3 {
		c := &candidate{Store: &f.bucket, field: f}
		cluster := state.ForControlPlane(c)
		c.election = &lease.Election{
			Lease: cluster.Leader(), Self: fmt.Sprint(n), Bell: bell.New(cluster), Peers: c, Problems: report.NewBoard(slog.New(slog.DiscardHandler)),
		}
		f.candidates[c.election.Self] = c
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, c := range f.candidates {
		running.Go(func() { c.election.Bell.Run(t.Context()) })
		running.Go(func() {
			c.election.Run(t.Context(), func(ctx context.Context) {
				if f.spells.Add(1); f.working.Add(1) > 1 && t.Context().Err() == nil {
					t.Error("two leaders at once")
				}
				<-ctx.Done()
				if t.Context().Err() == nil {
					time.Sleep(2900 * time.Millisecond) // Its work is slow to stop.
				}
				f.working.Add(-1)
			})
		})
	}
	return f
}

func (f *field) leadsWithin(d time.Duration) bool {
	for start := time.Now(); f.working.Load() == 0 && time.Since(start) < d; {
		time.Sleep(100 * time.Millisecond)
	}
	return f.working.Load() == 1
}

func (f *field) rests() bool {
	for _, c := range f.candidates {
		if c.election.Rests() {
			return true
		}
	}
	return false
}

func TestOneLeaderThroughFaultsAtRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, random := newField(t, false), rand.New(rand.NewPCG(5, 6))
		rested := 0
		for range 600 {
			able := false
			for n := range 3 {
				c := f.candidates[fmt.Sprint(n)]
				for _, fault := range []*atomic.Bool{&c.cut, &c.mute, &c.deaf, &c.slow} {
					fault.Store(random.IntN(4) == 0)
				}
				able = able || !c.cut.Load() && !c.mute.Load()
			}
			pause := time.Duration(random.IntN(90_000)) * time.Millisecond
			if time.Sleep(pause); able && !f.leadsWithin(30*time.Second) {
				t.Fatalf("no leader")
			}
			if f.rests() {
				rested++
			}
		}
		if f.spells.Load() < 50 || rested < 50 {
			t.Errorf("the lead changed only %d times, and rested %d times", f.spells.Load(), rested)
		}
	})
}

func TestALeaseRestsOnlyWhereNoEarlierProtokubeCanTakeIt(t *testing.T) {
	for name, tc := range map[string]struct{ flat, outdated, rests bool }{
		"all are new":                {rests: true},
		"the first release's layout": {flat: true},
		"a peer is old":              {outdated: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newField(t, tc.flat)
				f.outdated.Store(tc.outdated)
				time.Sleep(time.Minute + time.Second/2)
				f.writes.Store(0)
				time.Sleep(time.Minute)
				if writes := f.writes.Load(); f.spells.Load() != 1 || f.rests() != tc.rests || tc.rests && writes != 0 || !tc.rests && writes != 20 {
					t.Errorf("%d leaders, and %d writes in a minute; one rests: %t", f.spells.Load(), writes, f.rests())
				}
				// This is how an earlier protokube reads it. It takes no lease that it cannot read.
				data, _, _ := store.Read(t.Context(), &f.bucket, "leases/leader.json")
				if err := versioned.Decode(data, 1, new(state.Lease)); errors.Is(err, versioned.ErrNewer) != tc.rests {
					t.Errorf("%s: %v", data, err)
				}
			})
		})
	}
}
