package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/protokube/internal/backup"
)

// mainCluster holds all but Events.
const mainCluster = "main"

// snapshot streams the database of a healthy voter.
func (m *member) snapshot(ctx context.Context, b *state.Backup) (io.ReadCloser, error) {
	now := m.survey(ctx)
	voter, err := now.voter(0)
	if err != nil {
		return nil, err
	}
	b.ID.Generation = now.view.generation
	c, err := m.dial(voter.address)
	if err != nil {
		return nil, err
	}
	stream, err := m.openSnapshot(ctx, c, b)
	if err != nil {
		return nil, errors.Join(err, c.conn.Close())
	}
	return &snapshotReader{stream: stream, Closer: c.conn}, nil
}

// openSnapshot describes a database and begins to stream it. A linearizable read comes first,
// so the snapshot holds every write that was acknowledged before the call.
func (m *member) openSnapshot(ctx context.Context, c *client, b *state.Backup) (pb.Maintenance_SnapshotClient, error) {
	all, allErr := c.Range(ctx, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, CountOnly: true})
	ours, oursErr := c.Range(ctx, &pb.RangeRequest{Key: []byte(ownPrefix), RangeEnd: []byte(ownEnd), Revision: all.GetHeader().GetRevision(), CountOnly: true})
	status, err := c.Status(ctx, &pb.StatusRequest{})
	if err := cmp.Or(allErr, oursErr, err); err != nil {
		return nil, errors.New(words(err))
	}
	b.EtcdVersion, b.Revision, b.Keys = status.Version, all.Header.Revision, all.Count-ours.Count
	// Events expire, so a quiet cluster rightly has none.
	if b.Empty() || b.Keys == 0 && m.cluster == mainCluster {
		return nil, backup.ErrEmpty
	}
	return c.Snapshot(ctx, &pb.SnapshotRequest{})
}

// snapshotReader reads a member's database as etcd streams it, with etcd's digest at the end.
type snapshotReader struct {
	stream pb.Maintenance_SnapshotClient
	io.Closer
	rest []byte
}

func (r *snapshotReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		chunk, err := r.stream.Recv()
		if errors.Is(err, io.EOF) {
			return 0, io.EOF
		} else if err != nil {
			return 0, fmt.Errorf("etcd: %s", words(err))
		}
		r.rest = chunk.Blob
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
