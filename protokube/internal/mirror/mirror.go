// Package mirror follows the cluster's state in the store, and keeps a copy on the root disk,
// from which protokube works while the store cannot be read.
package mirror

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/bell"
)

const (
	pollInterval = time.Second
	// eagerInterval is for a new cluster, whose objects are still appearing.
	eagerInterval = 200 * time.Millisecond
	// Timeout bounds one pass over the store.
	Timeout = 15 * time.Second
)

// Mirror is safe for concurrent use.
type Mirror struct {
	// Changed fires after Snapshot has a new answer.
	Changed wait.Signal

	uid      string
	remote   state.Cluster
	disk     store.Store
	problems *report.Board
	current  atomic.Pointer[Snapshot]
	held     atomic.Pointer[holdings]

	pulling sync.Mutex
	learned bool
	// record is kept only to be handed over.
	record      *Copy[state.Record]
	assignments *Copy[state.Assignments]
	keys        *Copy[pki.Keys]
	secrets     *Copy[state.Secrets]
	outputs     *Copy[state.Outputs]
	// enrolment is like record, and nil on a cloud that has none.
	enrolment *Copy[state.Enrolment]

	loading   singleflight.Group
	mu        sync.Mutex
	revisions map[int]*Revision
}

// New returns a mirror that holds what is on disk. It does not wait for the store.
func New(ctx context.Context, uid string, remote state.Cluster, disk store.Store, problems *report.Board) *Mirror {
	m := &Mirror{
		uid: uid, remote: remote, disk: disk, problems: problems, revisions: map[int]*Revision{},
		record:      NewCopy(ctx, remote.Record(), disk, problems),
		assignments: NewCopy(ctx, remote.Assignments(), disk, problems),
		keys:        NewCopy(ctx, remote.Keys(), disk, problems),
		secrets:     NewCopy(ctx, remote.Secrets(), disk, problems),
		outputs:     NewCopy(ctx, remote.Outputs(), disk, problems),
	}
	m.noteHoldings()
	problems.Set("store", report.StoreUnreadable, m.publish())
	return m
}

// FollowEnrolment adds that object to those which the mirror holds. It must be called before Run.
func (m *Mirror) FollowEnrolment(ctx context.Context) {
	m.enrolment = NewCopy(ctx, m.remote.Enrolment(), m.disk, m.problems)
}

// Snapshot returns the latest state, or nil until there are keys and assignments.
func (m *Mirror) Snapshot() *Snapshot { return m.current.Load() }

// Run polls the store while it may be changing, until the context ends.
func (m *Mirror) Run(ctx context.Context, changes *bell.Watch) {
	for {
		interval, read := pollInterval, time.Now()
		err := m.Refresh(ctx)
		if s := m.Snapshot(); s == nil || (err == nil && s.Outputs.Internal == "") {
			interval = eagerInterval
		}
		if err != nil {
			read = time.Time{}
		}
		if !changes.Wait(ctx, read, interval, nil) {
			return
		}
	}
}

// Refresh reads the store now. What it cannot read stays as it was.
func (m *Mirror) Refresh(ctx context.Context) error {
	m.pulling.Lock()
	defer m.pulling.Unlock()
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	if err := m.learn(ctx); err != nil {
		m.problems.Set("store", report.StoreUnreadable, err)
		return err
	}
	defer m.noteHoldings()
	// The assignments are written last and read first, so all that they refer to is here when they are.
	errs := []error{
		m.assignments.Pull(ctx, func(a *state.Assignments) error {
			_, err := m.Revision(ctx, a.Published)
			return err
		}),
		m.keys.Pull(ctx, func(keys *pki.Keys) error {
			_, err := authorities(keys)
			return err
		}),
		m.secrets.optional(ctx),
		m.outputs.optional(ctx),
		m.publish(),
		m.record.optional(ctx),
	}
	if m.enrolment != nil {
		errs = append(errs, m.enrolment.optional(ctx))
	}
	var damaged state.DamagedError
	for _, err := range errs {
		if fault, ok := errors.AsType[*state.Fault](err); ok {
			damaged = append(damaged, fault)
		}
	}
	// When the store is down, all say the same.
	err := cmp.Or(errs...)
	if damaged != nil {
		err = report.Because(report.StoreDamaged, damaged)
	}
	m.problems.Set("store", report.StoreUnreadable, err)
	return err
}

func (m *Mirror) publish() error {
	next := sources{m.assignments.Value, m.keys.Value, m.secrets.Value, m.outputs.Value}
	if old := m.Snapshot(); next.assignments == nil || next.keys == nil || (old != nil && old.from == next) {
		return nil
	}
	s, err := newSnapshot(next)
	if err != nil {
		return err
	}
	m.current.Store(s)
	m.Changed.Fire()
	return nil
}
