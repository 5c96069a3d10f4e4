package update

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/internal/change"
	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/state"
)

// maxKubeletLag is how many minor versions a kubelet may be behind the API server.
const maxKubeletLag = 3

// guard refuses the changes that a running cluster cannot make.
func guard(ctx context.Context, c *access.Cluster, assignments *state.Assignments, previous, next *state.Revision) error {
	from, to := &previous.Cluster.Spec, &next.Cluster.Spec
	var errs []error
	for _, field := range [][3]string{
		{"networkID", from.NetworkID, to.NetworkID},
		{"networkCIDR", from.NetworkCIDR, to.NetworkCIDR},
		{"podCIDR", from.PodCIDR, to.PodCIDR},
		{"serviceClusterIPRange", from.ServiceClusterIPRange, to.ServiceClusterIPRange},
		{"project", from.Project, to.Project},
	} {
		if field[1] != field[2] {
			errs = append(errs, fmt.Errorf("spec.%s cannot change from %q to %q in a cluster that exists", field[0], field[1], field[2]))
		}
	}
	errs = append(errs, guardEtcd(previous.Etcd, next.Etcd))
	for _, name := range slices.Sorted(maps.Keys(assignments.Launch)) {
		running, err := c.Revision(ctx, assignments.Launch[name])
		if err != nil {
			return err
		}
		if err := guardSkew(running.Groups[name], next.Groups[name]); err != nil {
			return errors.Join(append(errs, err)...)
		}
	}
	return errors.Join(errs...)
}

func guardSkew(running, next state.Group) error {
	if running.Config == nil || next.Config == nil {
		return nil
	}
	if from, to := running.Versions().Etcd, next.Versions().Etcd; from != "" && to != "" {
		if step := change.Minor(to) - change.Minor(from); step < 0 || step > 1 {
			return fmt.Errorf("group %s runs etcd %s, which cannot move to %s: its minor version goes up by one, and never back", running.Name, from, to)
		}
	}
	from, to := running.Versions().Kubernetes, next.Versions().Kubernetes
	step := change.Minor(to) - change.Minor(from)
	switch {
	case running.Role == nodeconfig.Worker && step > maxKubeletLag:
		return fmt.Errorf("group %s still runs Kubernetes %s, too old for a control plane on %s; roll it first", running.Name, from, to)
	case running.Role == nodeconfig.Worker:
		return nil
	case step > 1:
		return fmt.Errorf("group %s runs Kubernetes %s, and %s skips a minor version; upgrade to 1.%d and roll first", running.Name, from, to, change.Minor(from)+1)
	case step < 0:
		return fmt.Errorf("group %s runs Kubernetes %s, and an API server's minor version cannot go back to %s", running.Name, from, to)
	}
	return nil
}

func guardEtcd(from, to []state.EtcdCluster) error {
	if !slices.EqualFunc(from, to, func(a, b state.EtcdCluster) bool { return a.Name == b.Name }) {
		return errors.New("spec.etcdClusters: an etcd cluster cannot be added to or removed from a cluster that exists")
	}
	for i, old := range from {
		stays := false
		for _, member := range slices.Sorted(maps.Keys(to[i].Members)) {
			group := to[i].Members[member]
			for oldMember, oldGroup := range old.Members {
				if (oldMember == member) != (oldGroup == group) {
					return fmt.Errorf("etcd %s: member %s on group %s cannot become member %s on group %s; add a member with a new group, and remove the old one",
						old.Name, oldMember, oldGroup, member, group)
				}
			}
			stays = stays || old.Members[member] != ""
		}
		if !stays {
			return fmt.Errorf("etcd %s: every member would be replaced at once; keep at least one through each update", old.Name)
		}
	}
	return nil
}
