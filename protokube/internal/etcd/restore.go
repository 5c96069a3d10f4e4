package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson/keelson/internal/report"
	"github.com/keelson/keelson/internal/state"
)

const restoreTimeout = time.Hour

// restore fills a new life's directory from a backup. Every founder does the same, so their data is equal.
func (p *pass) restore(ctx context.Context, permit *state.EtcdPermit, life record) error {
	ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
	defer cancel()
	backup, dir := permit.Restore.Backup, p.life(life)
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
	_, err = p.host.Run(ctx, filepath.Join(p.manager.programDir(life.Programs), "etcdutl"), "snapshot", "restore", snapshot.Name(),
		"--data-dir", dataDir(dir), "--name", p.want.Name,
		"--initial-advertise-peer-urls", peerURL(p.cluster, p.want.Name, life.Generation),
		"--initial-cluster", initialCluster(p.cluster, life.Peers, life.Generation), "--initial-cluster-token", permit.Token,
		"--bump-revision", strconv.FormatInt(max(permit.Restore.Revision-backup.Revision, 1), 10), "--mark-compacted")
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

// snapshot streams the database of a member that has just served a linearizable read,
// so it holds every write that was acknowledged before the call.
func (m *member) snapshot(ctx context.Context, b *state.Backup) (io.ReadCloser, error) {
	now := m.survey(ctx)
	voter, err := now.voter(0)
	if err != nil {
		return nil, err
	}
	status := now.answer(voter.id).status
	b.ID.Generation, b.EtcdVersion, b.Revision = now.view.generation, status.Version, status.Header.Revision
	c, err := dial(m.cluster, voter.address, m.tls.Load())
	if err != nil {
		return nil, err
	}
	stream, err := c.Snapshot(ctx, &pb.SnapshotRequest{})
	if err != nil {
		return nil, errors.Join(err, c.conn.Close())
	}
	return &snapshotReader{stream: stream, Closer: c.conn}, nil
}
