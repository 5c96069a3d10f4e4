// Package roster knows which machines have joined, and with which keys.
package roster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/bell"
	"github.com/keelson/keelson/protokube/internal/mirror"
)

const pollInterval = time.Second

// ErrTaken means that a machine is bound to another key, or a key to another machine.
var ErrTaken = errors.New("already joined")

var errOlder = errors.New("older than this machine's")

// Roster is safe for concurrent use.
type Roster struct {
	// Changed fires after View has a new answer.
	Changed wait.Signal

	object   state.Object[state.Bindings]
	copy     *mirror.Copy[state.Bindings]
	problems *report.Board
	view     atomic.Pointer[View]
	// serial is that of the view. Only Run uses it.
	serial int

	queued wait.Signal
	mu     sync.Mutex
	queue  []*edit
}

// edit is one change, waiting to be written with others. apply may run more than once.
type edit struct {
	apply func(*View) error
	err   error
	done  chan struct{}
}

// New returns a roster that holds what is on disk.
func New(ctx context.Context, remote state.Cluster, disk store.Store, problems *report.Board) *Roster {
	r := &Roster{object: remote.Bindings(), problems: problems}
	r.copy = mirror.NewCopy(ctx, r.object, disk, problems)
	r.view.Store(newView(nil))
	if r.copy.Value != nil {
		r.publish(r.copy.Value)
	}
	return r
}

// View returns the latest bindings.
func (r *Roster) View() *View { return r.view.Load() }

// Bind records a binding, unless that very one exists. It returns once the binding is in the store.
func (r *Roster) Bind(ctx context.Context, b state.Binding) error {
	return r.edit(ctx, func(v *View) error { return v.bind(b) })
}

// Hurry has the store read now.
func (r *Roster) Hurry() { r.queued.Fire() }

func (r *Roster) edit(ctx context.Context, apply func(*View) error) error {
	e := &edit{apply: apply, done: make(chan struct{})}
	r.mu.Lock()
	r.queue = append(r.queue, e)
	r.mu.Unlock()
	r.queued.Fire()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-e.done:
		return e.err
	}
}

// Run writes edits and follows other protokubes' until the context ends.
// All edits that come during one write go into the next.
func (r *Roster) Run(ctx context.Context, changes *bell.Watch) {
	for {
		queued := r.queued.Next()
		r.mu.Lock()
		batch := r.queue
		r.queue = nil
		r.mu.Unlock()
		start := time.Now()
		read, err := start, r.sync(ctx, batch)
		if r.problems.Set("bindings", report.StoreUnreadable, mirror.Blame(err)); err != nil {
			read = time.Time{}
		}
		// Resting as long as the write took keeps a storm of joins from spending its time on rewriting.
		if !wait.Sleep(ctx, min(time.Since(start), pollInterval)) || !changes.Wait(ctx, read, pollInterval, queued) {
			return
		}
	}
}

func (r *Roster) sync(ctx context.Context, batch []*edit) error {
	ctx, cancel := context.WithTimeout(ctx, mirror.Timeout)
	defer cancel()
	if len(batch) > 0 {
		if err := r.commit(ctx, batch); err != nil {
			return err
		}
	}
	before := r.copy.Value
	err := r.copy.Pull(ctx, func(b *state.Bindings) error {
		if b.Serial < r.serial {
			return errOlder
		}
		return nil
	})
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, errOlder) {
		return r.commit(ctx, nil)
	}
	if r.copy.Value != before {
		r.publish(r.copy.Value)
	}
	return err
}

func (r *Roster) commit(ctx context.Context, batch []*edit) error {
	written, err := r.object.Update(ctx, func(b *state.Bindings) error {
		before, older := maps.Clone(b.Machines), b.Serial < r.serial
		if b.Machines == nil {
			b.Machines = map[string]state.Binding{}
		}
		if b.Version == 0 || older {
			// A lost or older object must not free a machine's identity for the taking.
			maps.Copy(b.Machines, r.View().Machines)
		}
		v := newView(b.Machines)
		for _, e := range batch {
			e.err = e.apply(v)
		}
		if older || !maps.Equal(before, v.Machines) {
			b.Version, b.Serial = state.Format, max(b.Serial, r.serial)+1
		} else {
			b.Machines = before
		}
		return nil
	})
	if err == nil {
		r.publish(written)
	} else {
		err = report.Because(report.StoreUnreadable, mirror.Blame(fmt.Errorf("write %s: %w", r.object.Key, err)))
	}
	for _, e := range batch {
		if err != nil {
			e.err = err
		}
		close(e.done)
	}
	return err
}

func (r *Roster) publish(b *state.Bindings) {
	r.serial = b.Serial
	if !maps.Equal(b.Machines, r.View().Machines) {
		r.view.Store(newView(b.Machines))
		r.Changed.Fire()
	}
}
