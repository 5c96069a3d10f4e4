package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/store/dir"
)

func TestRetention(t *testing.T) {
	var kept []state.BackupID
	now := time.Date(2026, 1, 1, 0, 7, 0, 0, time.UTC)
	prune := func() {
		gone := expired(kept, now, state.EtcdCluster{})
		kept = slices.DeleteFunc(kept, func(id state.BackupID) bool { return slices.Contains(gone, id) })
	}
	count := func(from, to time.Duration) (n int) {
		for _, id := range kept {
			if age := now.Sub(id.Time); age >= from && age < to {
				n++
			}
		}
		return n
	}
	for range 100 * 24 * 4 {
		now = now.Add(15 * time.Minute)
		kept = append(kept, state.BackupID{Time: now, Generation: 1})
		prune()
	}
	got := []int{count(0, time.Hour), count(2*time.Hour, 7*day), count(8*day, 90*day), count(90*day+1, 200*day)}
	if want := []int{4, 166, 82, 0}; !slices.Equal(got, want) {
		t.Errorf("kept %v of the last hour, week, 90 days and before; want %v", got, want)
	}

	beforeRestore := kept[len(kept)-1]
	newest := state.BackupID{Time: now.Add(time.Minute), Generation: 2}
	kept, now = append(kept, newest), now.Add(30*day)
	if prune(); !slices.Contains(kept, beforeRestore) {
		t.Error("the last backup before a restore was pruned early")
	}
	now = now.Add(1000 * day)
	if prune(); !slices.Equal(kept, []state.BackupID{newest}) {
		t.Errorf("years later %v is left, want only the newest", kept)
	}
}

func TestScheduler(t *testing.T) {
	s, err := dir.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		var broken error
		cluster, want := state.Cluster{Store: s}, state.EtcdCluster{}
		k := &Scheduler{State: cluster, Backups: cluster.Backups("uid", "main"), Source: func(_ context.Context, b *state.Backup) (io.ReadCloser, error) {
			b.ID.Generation = 1
			sum := sha256.Sum256(nil)
			return io.NopCloser(bytes.NewReader(sum[:])), broken
		}}
		live := func(d time.Duration, leads bool) int {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Minute) {
				if err := k.Tick(t.Context(), want, 1, leads); err != nil && !errors.Is(err, broken) {
					t.Fatal(err)
				}
			}
			ids, _ := k.List(t.Context())
			return len(ids)
		}
		const orphan = "backups/uid/main/19990101T000000.000Z-g1.db.gz"
		if _, err := store.Write(t.Context(), s, orphan, nil, store.Condition{}); err != nil {
			t.Fatal(err)
		}
		if n := live(20*time.Minute, false); n != 0 {
			t.Errorf("a follower took %d backups", n)
		}
		broken = ErrEmpty
		if n := live(time.Hour, true); n != 0 || k.Stale(want) != nil {
			t.Errorf("an empty database has %d backups, and staleness is %v", n, k.Stale(want))
		}
		broken = nil
		if n := live(50*time.Minute, true); n != 4 || k.Stale(want) != nil {
			t.Errorf("%d backups in 50 minutes, and %v", n, k.Stale(want))
		}
		if _, _, err := store.Read(t.Context(), s, orphan); !errors.Is(err, store.ErrNotFound) {
			t.Errorf("a snapshot that was never finished stays: %v", err)
		}

		broken = errors.New("etcd is down")
		if live(20*time.Minute, true); k.Stale(want) != nil {
			t.Errorf("one missed backup is stale: %v", k.Stale(want))
		}
		if n := live(3*time.Hour, true); n != 4 || k.Stale(want) == nil || !strings.Contains(k.Stale(want).Error(), "etcd is down") {
			t.Errorf("while none succeeds, %d of 4 backups are left, and staleness is %v", n, k.Stale(want))
		}
		broken = nil
		if live(time.Minute, true); k.Stale(want) != nil {
			t.Errorf("still stale: %v", k.Stale(want))
		}
	})
}

func TestABackupThatIsAskedForDoesNotWaitForTheScheduledOne(t *testing.T) {
	s, err := dir.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		cluster, slow, ticked := state.Cluster{Store: s}, make(chan struct{}), make(chan error)
		k := &Scheduler{State: cluster, Backups: cluster.Backups("uid", "main"), Source: func(_ context.Context, b *state.Backup) (io.ReadCloser, error) {
			if b.ID.Generation = 1; b.Reason == "scheduled" {
				<-slow
			}
			sum := sha256.Sum256(nil)
			return io.NopCloser(bytes.NewReader(sum[:])), nil
		}}
		go func() { ticked <- k.Tick(t.Context(), state.EtcdCluster{}, 1, true) }()
		synctest.Wait()
		asked, err := k.Take(t.Context(), "requested")
		close(slow)
		if err := errors.Join(err, <-ticked); err != nil {
			t.Fatal(err)
		}
		if ids, err := k.List(t.Context()); err != nil || len(ids) != 2 || k.Newest().Compare(asked.ID) != 0 {
			t.Errorf("got %v, %v; want both backups, and %s as the newer", ids, err, asked.ID)
		}
	})
}

func TestHourlyBackupsLastAsLongAsTheSpecSays(t *testing.T) {
	now := time.Date(2030, 1, 10, 0, 0, 0, 0, time.UTC)
	var backups []state.BackupID
	for age := 72; age > 0; age-- {
		backups = append(backups, state.BackupID{Time: now.Add(-time.Duration(age) * time.Hour)})
	}
	// Of the two days before the last, one backup each stays.
	for hours, want := range map[int]int{0: 0, 25: 46} {
		if gone := expired(backups, now, state.EtcdCluster{BackupRetentionHours: hours}); len(gone) != want {
			t.Errorf("with %d hours, %d backups expire, not %d", hours, len(gone), want)
		}
	}
}
