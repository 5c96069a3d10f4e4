// Package etcd is keelson's side of etcd: its status, its backups and restores. It needs no Kubernetes API.
package etcd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
)

// mainCluster holds all but Events.
const mainCluster = "main"

// callTimeout bounds a backup or a defragmentation. protokube's own limits are met first.
const callTimeout = time.Hour

// Clusters returns the published etcd clusters: all of them with main first, or the one that is named.
func Clusters(ctx context.Context, c *access.Cluster, only string) ([]state.EtcdCluster, error) {
	revision, err := c.Published(ctx)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, e := range revision.Etcd {
		if e.Name == only {
			return []state.EtcdCluster{e}, nil
		}
		names = append(names, e.Name)
	}
	if only != "" {
		return nil, fmt.Errorf("cluster %s has no etcd %q; it has: %s", c.Record.Name, only, strings.Join(names, ", "))
	}
	return slices.SortedFunc(slices.Values(revision.Etcd), func(a, b state.EtcdCluster) int {
		portA, _ := nodeconfig.EtcdPorts(a.Name)
		portB, _ := nodeconfig.EtcdPorts(b.Name)
		return portA - portB
	}), nil
}

// Backup has protokube take a backup now.
func Backup(ctx context.Context, c *access.Cluster, etcd, reason string) (state.Backup, error) {
	defer live.Await(ctx, "the backup of etcd "+etcd)()
	return call[state.Backup](ctx, c, wire.EtcdBackupPath, wire.EtcdRequest{Cluster: etcd, Reason: reason})
}

// Defragment has protokube defragment every member, the leader last.
func Defragment(ctx context.Context, c *access.Cluster, etcd string) ([]wire.EtcdDefrag, error) {
	defer live.Await(ctx, "the defragmentation of etcd "+etcd)()
	return call[[]wire.EtcdDefrag](ctx, c, wire.EtcdDefragPath, wire.EtcdRequest{Cluster: etcd})
}

// call goes to a machine that sees a quorum, if one does.
func call[Out any](ctx context.Context, c *access.Cluster, path string, req wire.EtcdRequest) (out Out, err error) {
	reports, err := c.Reports(ctx)
	if err = cmp.Or(reports.Stale, err); err != nil {
		return out, err
	}
	to := wire.Any
	if best := bestView(reports.Cluster, req.Cluster); best != nil {
		to = best.protokube.Machine
	}
	return callOn[Out](ctx, c, to, path, req)
}

func callOn[Out any](ctx context.Context, c *access.Cluster, machine, path string, req wire.EtcdRequest) (out Out, err error) {
	admin, err := c.Admin(ctx)
	if err != nil {
		return out, err
	}
	defer admin.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return wire.Call[Out](ctx, admin, machine, path, req)
}

// view is one protokube's report on one etcd cluster.
type view struct {
	report.Etcd
	protokube report.Protokube
}

// own returns what the reporting machine's own member said of itself.
func (v view) own() report.EtcdMember {
	if i := slices.IndexFunc(v.Members, func(m report.EtcdMember) bool { return m.Name == v.Member }); i >= 0 {
		return v.Members[i]
	}
	return report.EtcdMember{}
}

// compareData orders members by how recent their data is.
func compareData(a, b view) int {
	return cmp.Or(cmp.Compare(a.Generation, b.Generation), cmp.Compare(a.own().Revision, b.own().Revision))
}

// views returns the reports on an etcd cluster, by member. Of two machines that have held a member, the later one counts.
func views(reports report.Cluster, etcd string) []view {
	var all []view
	for _, k := range reports.Protokubes {
		for _, e := range k.Etcd {
			if e.Cluster == etcd {
				all = append(all, view{e, k})
			}
		}
	}
	slices.SortFunc(all, func(a, b view) int {
		return cmp.Or(strings.Compare(a.Member, b.Member), b.protokube.Time.Compare(a.protokube.Time))
	})
	return slices.CompactFunc(all, func(a, b view) bool { return a.Member == b.Member })
}

// bestView prefers the latest generation, then a quorum, then the latest report.
func bestView(reports report.Cluster, etcd string) *view {
	all := views(reports, etcd)
	if len(all) == 0 {
		return nil
	}
	quorum := func(v view) int {
		if v.Quorum {
			return 1
		}
		return 0
	}
	return new(slices.MaxFunc(all, func(a, b view) int {
		return cmp.Or(a.Generation-b.Generation, quorum(a)-quorum(b), a.protokube.Time.Compare(b.protokube.Time))
	}))
}
