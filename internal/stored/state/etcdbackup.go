package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/stored/store"
)

const (
	backupTimeLayout = "20060102T150405.000Z"
	snapshotSuffix   = ".db.gz"
	backupSuffix     = ".json"
)

// BackupID names a backup. Its text is the time and the generation, as in 20260102T150405.000Z-g1,
// so a listing alone tells them.
type BackupID struct {
	Time       time.Time
	Generation int
}

// ParseBackupID reads what String returns.
func ParseBackupID(text string) (BackupID, error) {
	stamp, number, _ := strings.Cut(text, "-g")
	t, timeErr := time.Parse(backupTimeLayout, stamp)
	generation, err := strconv.Atoi(number)
	if id := (BackupID{t, generation}); timeErr == nil && err == nil && id.String() == text {
		return id, nil
	}
	return BackupID{}, fmt.Errorf("%q is not a backup's ID, such as 20260102T150405.000Z-g1", text)
}

func (id BackupID) String() string {
	return fmt.Sprintf("%s-g%d", id.Time.UTC().Format(backupTimeLayout), id.Generation)
}

// MarshalText implements encoding.TextMarshaler.
func (id BackupID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *BackupID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseBackupID(string(text))
	return err
}

// Compare orders backups from old to new. A later generation is newer, whatever the clocks said.
func (id BackupID) Compare(other BackupID) int {
	return cmp.Or(cmp.Compare(id.Generation, other.Generation), id.Time.Compare(other.Time))
}

// Backup describes a snapshot. It is written after the snapshot was read back, and a snapshot without it is no backup.
type Backup struct {
	Version int      `json:"version"`
	ID      BackupID `json:"id"`
	// UID is that of the cluster which it was taken from.
	UID         string `json:"uid"`
	Etcd        string `json:"etcd"`
	Reason      string `json:"reason"`
	EtcdVersion string `json:"etcdVersion"`
	// Revision is etcd's revision as the snapshot began.
	Revision int64 `json:"revision"`
	// Size and SHA256 are those of the compressed snapshot.
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	// DatabaseSize is that of the snapshot before compression, and Keys how many it holds. Zero means unknown.
	DatabaseSize int64 `json:"databaseSize,omitempty"`
	Keys         int64 `json:"keys,omitempty"`
	// ByNameOnly keeps a restore from choosing it as the newest: it holds what an operator wanted to replace,
	// or what one member knew without a quorum.
	ByNameOnly bool `json:"byNameOnly,omitempty"`
	// LogIndex is set if it was made from one member's files: the index at which that member's log ended.
	LogIndex uint64 `json:"logIndex,omitempty"`
}

// Empty reports whether nothing had ever been written to the database.
func (b *Backup) Empty() bool { return b.Revision <= 1 }

// RoomToRestore is how many bytes a volume needs free: for the snapshot, for the database that is made
// from it, and for the two log files of 64 MB that etcd allocates.
func (b *Backup) RoomToRestore() int64 { return 2*max(b.DatabaseSize, b.Size) + 128<<20 }

// Verify reads a backup through, and returns its description with DatabaseSize set.
func (b Backups) Verify(ctx context.Context, id BackupID) (*Backup, error) {
	backup, err := b.Get(ctx, id)
	if err == nil {
		err = b.measure(ctx, backup)
	}
	return backup, err
}

// Backups is the folder of one etcd cluster's backups.
type Backups struct {
	UID, Etcd string
	store     store.Store
}

// Backups returns the backups of one etcd cluster of the cluster with this UID, which may have been deleted.
func (c Cluster) Backups(uid, etcd string) Backups {
	return Backups{uid, etcd, store.Under(c.Store, BackupsPrefix+uid+"/"+etcd)}
}

// BackupUIDs lists the clusters of this name, living or deleted, that have anything under the backups prefix.
func (c Cluster) BackupUIDs(ctx context.Context) ([]string, error) {
	entries, err := c.Store.List(ctx, BackupsPrefix)
	var uids []string
	for _, e := range entries {
		if uid, _, ok := strings.Cut(strings.TrimPrefix(e.Key, BackupsPrefix), "/"); ok && !IsKops(e.Key) {
			uids = append(uids, uid)
		}
	}
	return slices.Compact(uids), err
}

// List returns the backups from old to new.
func (b Backups) List(ctx context.Context) ([]BackupID, error) {
	whole, _, err := b.scan(ctx)
	return whole, err
}

// Unfinished returns the snapshots that have no description, and the descriptions that have no snapshot.
func (b Backups) Unfinished(ctx context.Context) ([]BackupID, error) {
	_, partial, err := b.scan(ctx)
	return partial, err
}

func (b Backups) scan(ctx context.Context) (whole, partial []BackupID, err error) {
	entries, err := b.store.List(ctx, "")
	if err != nil {
		return nil, nil, fmt.Errorf("list backups of etcd %s: %w", b.Etcd, err)
	}
	parts := map[BackupID]int{}
	for _, e := range entries {
		for _, suffix := range []string{snapshotSuffix, backupSuffix} {
			name, ok := strings.CutSuffix(e.Key, suffix)
			if id, err := ParseBackupID(name); ok && err == nil {
				parts[id]++
			}
		}
	}
	for id, n := range parts {
		if n == 2 {
			whole = append(whole, id)
		} else {
			partial = append(partial, id)
		}
	}
	slices.SortFunc(whole, BackupID.Compare)
	return whole, partial, nil
}

func (b Backups) description(id BackupID) Object[Backup] {
	return Object[Backup]{b.store, id.String() + backupSuffix}
}

// Get reads a backup's description.
func (b Backups) Get(ctx context.Context, id BackupID) (*Backup, error) {
	backup, _, err := b.description(id).Get(ctx)
	if err == nil && (backup.ID != id || backup.UID != b.UID || backup.Etcd != b.Etcd) {
		err = fmt.Errorf("%w: it describes backup %s of etcd %s in cluster %s", ErrDamagedBackup, backup.ID, backup.Etcd, backup.UID)
	}
	if err != nil {
		return nil, fmt.Errorf("backup %s of etcd %s: %w", id, b.Etcd, err)
	}
	return backup, nil
}

// Delete removes a backup, or what there is of one.
func (b Backups) Delete(ctx context.Context, id BackupID) error {
	return errors.Join(b.store.Delete(ctx, id.String()+backupSuffix), b.store.Delete(ctx, id.String()+snapshotSuffix))
}
