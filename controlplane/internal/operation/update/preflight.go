package update

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// preflightTimeout bounds the checks. One that takes longer counts as unchecked.
const preflightTimeout = time.Minute

// Preflight asks the cloud for all that would keep a spec from being built. It runs before anything is compiled,
// downloaded or paid for.
func Preflight(ctx context.Context, c *access.Cluster, set *cluster.Set) (cloud.Findings, error) {
	defer live.Await(ctx, "the cloud's preflight checks")()
	infra, err := c.Connect(ctx, set.Cluster)
	if err != nil {
		return nil, err
	}
	can := infra.Capabilities()
	if can.Preflight == nil && can.Exposure == nil {
		return nil, nil
	}
	// The first revision is published before the first resource is made. A store that cannot be read is Prepare's to report.
	assignments, _, err := c.State.Assignments().GetOrZero(ctx)
	in := Intent(set, err == nil && assignments.Published == 0)
	var checks []cloud.Check
	if can.Preflight != nil {
		checks = can.Preflight(in)
	}
	if can.Exposure != nil && in.New && set.Cloud.Honours("spec.kubernetesApiAccess") {
		checks = append(checks, cloud.Check{Name: "access", Run: func(ctx context.Context, found *cloud.Findings) error {
			exposure, _ := can.Exposure(ctx, in.Model) // The plan asks again, and fails for an error.
			warnOpen(exposure.Internet, found)
			return nil
		}})
	}
	limited, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()
	return cloud.RunChecks(limited, checks...), ctx.Err()
}

// warnOpen names what anyone could connect to. With --yes, the plan would say so only once it is open.
func warnOpen(open []cloud.Opening, found *cloud.Findings) {
	var ports, fields []string
	for _, o := range open {
		if ports = append(ports, o.Ports+" ("+o.Service+")"); !slices.Contains(fields, o.Field) {
			fields = append(fields, o.Field)
		}
	}
	if len(open) > 0 {
		found.Add(cloud.Warning, "anyone on the internet can connect to "+strings.Join(ports, ", "),
			"narrow "+strings.Join(fields, " and ")+", as `create cluster --admin-access YOUR-ADDRESS/32` does for the API and SSH")
	}
}

// Intent returns what a spec asks of a cloud, as far as it says by itself.
func Intent(set *cluster.Set, isNew bool) cloud.Intent {
	in := cloud.Intent{Model: cloud.Model{SSHKeys: set.SSHKeys}, New: isNew}
	for _, g := range set.Groups {
		in.Groups = append(in.Groups, cloud.Group{
			Name: g.Metadata.Name, Role: nodeconfig.Role(g.Spec.Role), Min: *g.Spec.MinSize, Max: *g.Spec.MaxSize, Hosts: g.Spec.Hosts, Spec: g,
		})
	}
	for _, etcd := range set.Cluster.Spec.EtcdClusters {
		for _, member := range etcd.Members {
			in.Volumes = append(in.Volumes, cloud.VolumeSpec{Etcd: etcd.Name, Member: member})
		}
	}
	return in
}
