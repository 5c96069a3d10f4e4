package kops

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/stored/store"
)

// Backups is what etcd-manager has stored for one etcd cluster.
type Backups struct {
	// Created is the marker without which its managers set their data aside, and form an empty cluster.
	Created bool
	// Commands are the keys of queued restores, which the next change of leader would carry out.
	Commands []string
	// Newest is when the latest whole backup was taken, or zero. EtcdVersion is what it was taken of.
	Newest      time.Time
	EtcdVersion string

	folder store.Store
	name   string
}

// Backups lists those of the etcd cluster at an index of the completed spec.
func (c *Cluster) Backups(ctx context.Context, index int, etcd string) (*Backups, error) {
	folder, err := c.at(ctx, fmt.Sprintf("spec.etcdClusters[%d].backups.backupStore", index), "backups/etcd/"+etcd)
	if err != nil {
		return nil, err
	}
	entries, err := folder.List(ctx, "")
	if err != nil {
		return nil, fmt.Errorf("list the backups of etcd %s: %w", etcd, err)
	}
	const description = "_etcd_backup.meta" // It is written last.
	b := &Backups{folder: folder}
	for _, e := range entries {
		switch dir := path.Dir(e.Key); path.Base(e.Key) {
		case "etcd-cluster-created":
			b.Created = true
		case "_command.json":
			b.Commands = append(b.Commands, e.Key)
		case description:
			// A name is a time, a dash and a counter.
			if taken, err := time.Parse(time.RFC3339, dir[:max(0, strings.LastIndex(dir, "-"))]); err == nil && !taken.Before(b.Newest) {
				b.Newest, b.name = taken, dir
			}
		}
	}
	if b.name == "" {
		return b, nil
	}
	meta, err := read[struct{ EtcdVersion string }](ctx, folder, b.name+"/"+description)
	b.EtcdVersion = meta.EtcdVersion
	return b, err
}

// Snapshot calls use with the newest backup, uncompressed.
func (b *Backups) Snapshot(ctx context.Context, use func(io.Reader) error) error {
	body, _, err := b.folder.Get(ctx, b.name+"/etcd.backup.gz")
	if err != nil {
		return fmt.Errorf("backup %s: %w", b.name, err)
	}
	defer body.Close()
	snapshot, err := gzip.NewReader(body)
	if err == nil {
		err = use(snapshot)
	}
	if err != nil {
		return fmt.Errorf("backup %s: %w", b.name, err)
	}
	return nil
}
