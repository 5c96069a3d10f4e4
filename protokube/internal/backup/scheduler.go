package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/protokube/internal/bell"
)

const (
	defaultInterval = 15 * time.Minute
	defaultDays     = 90
	// timeout bounds one backup, with its reading back.
	timeout = 15 * time.Minute
	// relist is how soon it is noticed that another machine took a backup, or that someone deleted them.
	relist      = time.Minute
	listTimeout = 20 * time.Second
	retry       = 5 * time.Second
)

// ErrEmpty is a Source's refusal of an empty database. A restore of its backup would erase a cluster.
var ErrEmpty = errors.New("its database is empty")

// Source opens a snapshot, and fills in the description's generation, etcd version, revision and keys.
type Source func(ctx context.Context, b *state.Backup) (io.ReadCloser, error)

// Scheduler takes and prunes the backups of one etcd cluster. It is safe for concurrent use.
type Scheduler struct {
	State state.Cluster
	// Bell, which may be nil, spares an idle cluster the listings between backups.
	Bell    *bell.Watch
	Backups state.Backups
	Source  Source

	// asked lets one backup that was asked for run at a time. It may run beside a scheduled one, which takes minutes in a large
	// database: that one is neither waited for, since it lacks the latest writes, nor given up, since the later one may fail.
	asked sync.Mutex

	mu     sync.Mutex
	begun  time.Time      // the time in the last ID that this scheduler gave out
	newest state.BackupID // zero if there is none
	taken  time.Time      // when this scheduler last took one
	listed time.Time
	failed time.Time
	err    error // of the last scheduled attempt; ErrEmpty is no fault
}

// Newest returns the newest backup that was seen, or the zero ID.
func (k *Scheduler) Newest() state.BackupID {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.newest
}

// List reads the store, and so brings Newest up to date.
func (k *Scheduler) List(ctx context.Context) ([]state.BackupID, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	ids, err := k.Backups.List(ctx)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.newest, k.listed = state.BackupID{}, time.Now()
	if len(ids) > 0 {
		k.newest = ids[len(ids)-1]
	}
	return ids, nil
}

// Take makes a backup now.
func (k *Scheduler) Take(ctx context.Context, reason string) (*state.Backup, error) {
	return k.TakeFrom(ctx, k.Source, state.Backup{Reason: reason})
}

// TakeFrom is Take from any source, for a description that has its Reason and ByNameOnly.
func (k *Scheduler) TakeFrom(ctx context.Context, source Source, b state.Backup) (*state.Backup, error) {
	k.asked.Lock()
	defer k.asked.Unlock()
	return k.take(ctx, source, b)
}

// begin returns the time for a new backup's ID. Two that begin together get different ones.
func (k *Scheduler) begin() time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now().UTC().Truncate(time.Millisecond)
	if ahead := k.begun.Sub(now); ahead >= 0 && ahead < time.Second { // More than that is a clock that was set back.
		now = k.begun.Add(time.Millisecond)
	}
	k.begun = now
	return now
}

func (k *Scheduler) take(ctx context.Context, source Source, b state.Backup) (*state.Backup, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	b.ID.Time = k.begin()
	snapshot, err := source(ctx, &b)
	if err != nil {
		return nil, fmt.Errorf("back up etcd %s: %w", k.Backups.Etcd, err)
	}
	defer snapshot.Close()
	written, err := k.Backups.Write(ctx, b, snapshot)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.err, k.taken = nil, time.Now(); written.ID.Compare(k.newest) > 0 {
		k.newest = written.ID
	}
	return written, nil
}

// Tick does what is due. Only the scheduler that leads takes backups and prunes; the others just look.
func (k *Scheduler) Tick(ctx context.Context, want state.EtcdCluster, generation int, leads bool) error {
	k.mu.Lock()
	resting, old := time.Since(k.failed) < retry, time.Since(k.listed) > relist
	changed := !k.Bell.Unchanged(k.listed)
	k.mu.Unlock()
	due := k.due(want, generation)
	if worthListing := leads && due || old && (changed || due); resting || !worthListing {
		return nil
	}
	_, err := k.List(ctx)
	if err == nil && leads && k.stillDue(want, generation) {
		if _, err = k.take(ctx, k.Source, state.Backup{Reason: "scheduled"}); err == nil {
			return k.prune(ctx, want)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.err = err; err != nil {
		k.failed = time.Now()
	}
	if errors.Is(err, ErrEmpty) {
		return nil
	}
	return err
}

// stillDue waits for a backup that was asked for, which may stand in for the scheduled one.
func (k *Scheduler) stillDue(want state.EtcdCluster, generation int) bool {
	k.asked.Lock()
	defer k.asked.Unlock()
	return k.due(want, generation)
}

func (k *Scheduler) due(want state.EtcdCluster, generation int) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	interval := cmp.Or(want.BackupInterval, defaultInterval)
	// A backup from a later generation, or from a clock that ran ahead, must not hold off the next.
	if k.newest.Generation > generation || time.Until(k.newest.Time) > relist {
		return time.Since(k.taken) >= interval
	}
	return k.newest.Generation < generation || time.Since(k.newest.Time) >= interval
}

// Stale returns an error if two backups in a row were missed, or if there is none and none can be taken.
func (k *Scheduler) Stale(want state.EtcdCluster) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	interval := cmp.Or(want.BackupInterval, defaultInterval)
	switch age := time.Since(k.newest.Time); {
	case errors.Is(k.err, ErrEmpty):
		return nil
	case k.newest.Time.IsZero() && k.err != nil:
		return fmt.Errorf("no backup of etcd %s is known: %w", k.Backups.Etcd, k.err)
	case k.newest.Time.IsZero() || age < 2*interval+retry:
		return nil
	}
	err := fmt.Errorf("the newest backup of etcd %s is from %s, and one is due every %s",
		k.Backups.Etcd, k.newest.Time.Format(time.RFC3339), interval)
	if k.err != nil {
		return fmt.Errorf("%w: %w", err, k.err)
	}
	return err
}

// prune runs only after a backup has succeeded. It spares the backups that the latest restore names.
func (k *Scheduler) prune(ctx context.Context, want state.EtcdCluster) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ids, listErr := k.List(ctx)
	unfinished, scanErr := k.Backups.Unfinished(ctx)
	permits, _, err := k.State.EtcdPermits().GetOrZero(ctx)
	if err := errors.Join(listErr, scanErr, err); err != nil {
		return fmt.Errorf("prune backups: %w", err)
	}
	unfinished = slices.DeleteFunc(unfinished, func(id state.BackupID) bool { return time.Since(id.Time) < day })
	spared := named(permits.Clusters[k.Backups.Etcd])
	for _, id := range append(expired(ids, time.Now(), want), unfinished...) {
		if slices.ContainsFunc(spared, func(s state.BackupID) bool { return s.Compare(id) == 0 }) {
			continue
		}
		if err := k.Backups.Delete(ctx, id); err != nil {
			return fmt.Errorf("prune backup %s: %w", id, err)
		}
	}
	return nil
}

// named returns the backup that a permit restores, and the one that undoes it.
func named(p *state.EtcdPermit) (ids []state.BackupID) {
	if p == nil || p.Restore == nil {
		return nil
	}
	if p.Restore.Backup != nil {
		ids = append(ids, p.Restore.Backup.ID)
	}
	if p.Restore.Undo != nil {
		ids = append(ids, *p.Restore.Undo)
	}
	return ids
}
