package update

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/revision/compile"
	"github.com/keelson/keelson/controlplane/internal/revision/guard"
	"github.com/keelson/keelson/controlplane/internal/revision/issuer"
	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/internal/release/versions"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
)

// maxKubeletLag is how many minor versions a kubelet may be behind the API server.
const maxKubeletLag = 3

// inForce reads from the store what the cluster runs. A report or a revision that cannot be read is left out:
// fewer values then count as in force, so more is refused.
func (u *Update) inForce(ctx context.Context) guard.Cluster {
	now := guard.Cluster{
		Cloud: u.cluster.Env.Providers.Describe(u.Previous.Cluster.Spec.CloudProvider), Published: u.Previous, EtcdBytes: map[string]int64{},
	}
	reports, _ := u.cluster.StoredReports(ctx)
	numbers := map[int]bool{}
	for _, agent := range reports.Agents() {
		numbers[agent.Report.Applied], numbers[agent.Report.LastGood] = true, true
	}
	delete(numbers, 0)
	for _, number := range slices.Sorted(maps.Keys(numbers)) {
		if revision, err := u.cluster.Revision(ctx, number); err == nil {
			now.Running = append(now.Running, revision)
		}
	}
	for _, protokube := range reports.Protokubes {
		for _, etcd := range protokube.Etcd {
			for _, member := range etcd.Members {
				if member.Size > now.EtcdBytes[etcd.Cluster] {
					now.EtcdBytes[etcd.Cluster] = member.Size
				}
			}
		}
	}
	return now
}

// admit fails unless the cluster can take next, and gives next the steps that a change of issuer needs.
func (u *Update) admit(ctx context.Context, next *state.Revision) error {
	var now guard.Cluster
	if u.Previous != nil {
		now = u.inForce(ctx)
	}
	refusals, err := u.refusals(ctx, now, next, u.conflictsOf(next))
	if err = errors.Join(append(refusals, err)...); err != nil || u.Previous == nil {
		return err
	}
	if _, err = u.stageIssuer(ctx, next, now.Running); err == nil && next.IssuerPending() {
		fmt.Fprintf(u.cluster.Env.Progress, "The service-account issuer changes in two steps, which one roll makes: "+
			"every API server first learns to accept %s, and then signs with it.\n", issuer.Asked(next).Signs())
	}
	return err
}

// Refusals returns why the cluster cannot take an edited spec, as an update would. It asks only the store.
// What the stored spec is refused for too is left out, so that several mistakes can be put right one by one.
func Refusals(ctx context.Context, c *access.Cluster, stored, edited *cluster.Set) ([]error, error) {
	u, err := begin(ctx, c)
	if err != nil || edited.Cluster == nil {
		return nil, err
	}
	var now guard.Cluster
	if u.Previous != nil {
		now = u.inForce(ctx)
		stored.KeepServices(u.Previous.Cluster)
		edited.KeepServices(u.Previous.Cluster)
	}
	refusals, err := u.refusals(ctx, now, compile.Outline(edited), edited.Conflicts)
	if err != nil || len(refusals) == 0 || stored.Cluster == nil {
		return refusals, err
	}
	before, err := u.refusals(ctx, now, compile.Outline(stored), stored.Conflicts)
	return slices.DeleteFunc(refusals, func(a error) bool {
		return slices.ContainsFunc(before, func(b error) bool { return identity(a) == identity(b) })
	}), err
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

// identity is the same for two refusals of one value, wherever in a file or a list that value stands.
func identity(refusal error) string {
	if p, ok := errors.AsType[document.Problem](refusal); ok {
		refusal = document.Problem{Path: p.Path, Message: p.Message}
	}
	return listIndex.ReplaceAllString(refusal.Error(), "")
}

func (u *Update) conflictsOf(r *state.Revision) []document.Problem {
	set, _ := cluster.Read(u.cluster.Record.Name, r.Documents, cluster.Options{
		Providers: u.cluster.Env.Providers, NoCloudDefaults: true, Running: r.Cluster.Spec.KubernetesVersion,
	})
	set.KeepServices(r.Cluster)
	return set.Conflicts
}

// refusals returns the changes that the cluster cannot make, and the conflicts that its machines do not have already.
func (u *Update) refusals(ctx context.Context, now guard.Cluster, next *state.Revision, conflicts []document.Problem) (refusals []error, err error) {
	running := map[string]bool{}
	if u.Previous != nil && len(conflicts) > 0 {
		for _, revision := range now.OnMachines() {
			for _, conflict := range u.conflictsOf(revision) {
				running[identity(conflict)] = true
			}
		}
	}
	for _, conflict := range conflicts {
		if !running[identity(conflict)] {
			refusals = append(refusals, conflict)
		}
	}
	if u.Previous == nil {
		return append(refusals, u.refuseOldEtcd(next)...), nil
	}
	for _, refusal := range now.Check(next) {
		refusals = append(refusals, refusal)
	}
	if err := guardEtcd(u.Previous.Etcd, next.Etcd); err != nil {
		refusals = append(refusals, err)
	}
	for _, name := range slices.Sorted(maps.Keys(u.Assignments.Launch)) {
		launch, err := u.cluster.Revision(ctx, u.Assignments.Launch[name])
		if err != nil {
			return nil, err
		}
		from, to := launch.Groups[name], next.Groups[name]
		if to.Name != "" && from.Role != to.Role {
			refusals = append(refusals, fmt.Errorf("group %s has the role %s, which cannot change; add a group with another name", name, from.Role))
		} else if err := guardSkew(from, to); err != nil {
			return append(refusals, err), nil
		}
	}
	return refusals, nil
}

// refuseOldEtcd lets only an adopted cluster start on etcd 3.5, which it must keep until kOps can no longer have it back.
func (u *Update) refuseOldEtcd(next *state.Revision) (refusals []error) {
	for i, etcd := range next.Cluster.Spec.EtcdClusters {
		if etcd.Version != "" && versions.Older(etcd.Version, "3.6.0") && u.cluster.Record.Adoption == nil {
			refusals = append(refusals, fmt.Errorf("spec.etcdClusters[%d].version: a new cluster needs etcd 3.6 or later; delete this line", i))
		}
	}
	return refusals
}

func guardSkew(running, next state.Group) error {
	if running.Config == nil || next.Config == nil {
		return nil
	}
	if from, to := running.Versions().Etcd, next.Versions().Etcd; from != "" && to != "" {
		if step := versions.Minor(to) - versions.Minor(from); step < 0 || step > 1 {
			return fmt.Errorf("group %s runs etcd %s, which cannot move to %s: its minor version goes up by one, and never back", running.Name, from, to)
		}
	}
	from, to := running.Versions().Kubernetes, next.Versions().Kubernetes
	step := versions.Minor(to) - versions.Minor(from)
	switch {
	case running.Role == nodeconfig.Worker && step > maxKubeletLag:
		return fmt.Errorf("group %s still runs Kubernetes %s, too old for a control plane on %s; roll it first", running.Name, from, to)
	case running.Role == nodeconfig.Worker:
		return nil
	case step > 1:
		return fmt.Errorf("group %s runs Kubernetes %s, and %s skips a minor version; upgrade to 1.%d and roll first", running.Name, from, to, versions.Minor(from)+1)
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
