package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/offsite"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/backup"
)

// copyBackups keeps the off-site copies. Its problem is filed under etcd, since it is no fault of this machine's.
func (d *Daemon) copyBackups(ctx context.Context) {
	const resource, period, waiting = "etcd/" + offsite.Etcd, 30 * time.Second, 2 * time.Second
	defer d.problems.Set(resource, "", nil)
	copier := backup.Copier{State: d.opts.State, UID: d.opts.UID, Open: d.opts.OpenOffsite, Log: d.opts.Log, Bell: d.bell}
	for {
		changed, snapshot, pause := d.mirror.Changed.Next(), d.mirror.Snapshot(), period
		if r, err := d.mirror.Revision(ctx, snapshot.Assignments.Published); err == nil && r.Cluster != nil { // The mirror reports an error.
			if copier.Changed(&r.Revision, &snapshot.Secrets) {
				d.problems.Set(resource, "", backup.ErrFirstCopy)
			}
			if err = copier.Tick(ctx, &r.Revision, &snapshot.Secrets); errors.Is(err, backup.ErrFirstCopy) {
				pause = waiting
			}
			d.problems.Set(resource, report.BackupCopyFailed, err)
		}
		if !wait.For(ctx, changed, pause) {
			return
		}
	}
}
