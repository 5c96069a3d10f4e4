package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/keelson/keelson/internal/protocol/accounts"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/protokube/internal/wal"
)

const restoreTimeout = time.Hour

// found uses the permit, which this volume can do only once. The member's present data serves until the new data is ready,
// so a backup that cannot be read stops nothing.
func (p *pass) found(ctx context.Context) error {
	permit := p.now.permit
	if _, err := p.backups.List(ctx); err != nil || p.backups.Newest().Generation >= permit.Generation {
		return report.Because(report.StoreUnreadable, err)
	}
	fresh := p.now.disk.withNewDir(permit.Generation, permit.Token, slices.Sorted(maps.Keys(permit.Volumes)), programsOf(p.in.Config))
	if permit.Restore != nil {
		fresh.Before = new(p.now.disk)
		fresh.Before.Before = nil
	}
	if err := errors.Join(p.checkCurrent(ctx), p.manager.install(ctx, fresh.Programs)); err != nil {
		return err
	}
	// The record does not name this directory, so it holds at most an attempt that was cut short.
	err := os.RemoveAll(p.memberDir(fresh))
	if err == nil && permit.Restore != nil && permit.Restore.Backup != nil {
		fresh.Started, err = true, p.restore(ctx, permit, fresh)
	} else if err == nil {
		err = p.host.WriteFile(filepath.Join(p.memberDir(fresh), bootstrapFile), bootstrapEnvironment(p.naming(), fresh, permit.Token), 0o600)
	}
	if err = report.Because(report.VolumeUnusable, err); err == nil {
		err = p.spend(ctx)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(p.memberDir(fresh)))
	}
	if err := p.manager.supervisor.Stop(ctx, p.unitName()); err != nil {
		return err
	}
	return p.saveDisk(fresh)
}

// spend is the point after which the member leaves its present data.
func (p *pass) spend(ctx context.Context) error {
	if p.now.permit.Survivor() != "" {
		// Preparing took time. Once stopped, the member can be part of no further write.
		if err := errors.Join(p.manager.supervisor.Stop(ctx, p.unitName()), p.checkCurrent(ctx)); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	err := p.manager.opts.State.SpendEtcdPermit(ctx, p.now.permit.Token, p.volume, p.now.disk.Disk)
	if err != nil && !errors.Is(err, state.ErrNoPermit) {
		return report.Because(report.StoreUnreadable, fmt.Errorf("spend the permit to form etcd: %w", err))
	}
	return err
}

// checkCurrent refuses a restore that was aborted, and a recovery that would drop what the member has stored since.
func (p *pass) checkCurrent(ctx context.Context) error {
	permit := p.now.permit
	if permit.Restore == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	if err := p.manager.opts.State.CheckNotAborted(ctx, permit); err != nil {
		return report.Because(report.StoreUnreadable, err)
	}
	if permit.Survivor() == "" || permit.Restore.Backup == nil || permit.Formed() || !p.now.hasLog {
		return nil
	}
	log, err := wal.Read(logDir(p.memberDir(p.now.disk)))
	if err == nil && log.LastIndex != permit.Restore.Backup.LogIndex {
		err = errors.New("this member has been in a quorum since its data was copied; run `keelson etcd restore --abort --yes`, and recover again if need be")
	}
	return report.Because(report.EtcdNotFormed, err)
}

// restore fills a new directory from a backup. Every founder does the same, so their data is equal.
func (p *pass) restore(ctx context.Context, permit *state.EtcdPermit, fresh record) error {
	ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
	defer cancel()
	backup, dir := permit.Restore.Backup, p.memberDir(fresh)
	if err := p.makeRoom(backup.RoomToRestore()); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	snapshot, err := os.Create(filepath.Join(dir, "snapshot.db"))
	if err != nil {
		return err
	}
	defer os.Remove(snapshot.Name())
	source := p.manager.opts.State.Backups(p.manager.opts.UID, p.cluster)
	if err := errors.Join(source.Read(ctx, backup, snapshot), snapshot.Close()); err != nil {
		return fmt.Errorf("restore: %w", report.Because(report.EtcdNotFormed, err))
	}
	// The revision jumps and all before it counts as compacted, so every watcher has to list again.
	_, err = p.host.Run(ctx, filepath.Join(p.manager.programDir(fresh.Programs), "etcdutl"), "snapshot", "restore", snapshot.Name(),
		"--data-dir", dataDir(dir), "--name", p.want.Name,
		"--initial-advertise-peer-urls", p.naming().peerURL(p.want.Name, fresh.Generation),
		"--initial-cluster", p.naming().initialCluster(fresh.Peers, fresh.Generation), "--initial-cluster-token", permit.Token,
		"--bump-revision", strconv.FormatInt(max(permit.Restore.Revision-backup.Revision, 1), 10), "--mark-compacted")
	// The API servers run on, and would honour a deleted user's token from the moment that this data is served.
	if users := permit.Restore.Users; err == nil && users != nil {
		err = strike(dir, func(key string) bool {
			account := accounts.OfKey(key)
			return account != "" && !slices.Contains(users.Accounts, account)
		})
	}
	if err != nil {
		return fmt.Errorf("restore backup %s: %w", backup.ID, err)
	}
	return syncTree(dir)
}

// syncTree makes a directory durable, with all that is in it and its own name.
func syncTree(dir string) error {
	flush := func(path string) error {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(f.Sync(), f.Close())
	}
	return errors.Join(flush(filepath.Dir(dir)), filepath.WalkDir(dir, func(path string, _ os.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return flush(path)
	}))
}
