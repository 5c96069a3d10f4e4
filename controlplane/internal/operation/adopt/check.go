package adopt

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/operation/adopt/kops"
	"github.com/keelson/keelson/controlplane/internal/operation/update"
	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/controlplane/internal/spec/specstore"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/pkg/spec"
)

// checker holds the state of one Check.
type checker struct {
	*Adoption
	*Plan
	theirs *kops.Cluster
	docs   []*document.Document
	set    *cluster.Set
	keys   *pki.Keys
}

// Check finds every obstacle that it can, and works out the plan. It only reads. It is for a cluster that is wholly kOps'.
func (a *Adoption) Check(ctx context.Context) (*Plan, error) {
	config, _, err := store.Read(ctx, a.folder(), kops.Config)
	if err != nil {
		return nil, err
	}
	id := make([]byte, 16)
	_, _ = rand.Read(id) // never fails
	now := time.Now().UTC()
	k := &checker{Adoption: a, Plan: &Plan{Cluster: a.Name, Stage: "kOps", Obstacles: []cloud.Obstacle{}, record: &state.Record{
		Version: state.Format, Name: a.Name, UID: fmt.Sprintf("%x", id), Created: now, Generation: 1, Author: access.Author(), Edited: now,
		Adoption: &state.Adoption{Inheritance: cloud.Inheritance{Stage: cloud.Borrowed}, Config: digest(config)},
	}}}
	// Within a part all obstacles are found. A part that has some leaves the next without ground to stand on.
	for _, part := range []func(context.Context) error{k.readSpec, k.survey, k.plan} {
		if err := part(ctx); err != nil || k.set == nil {
			return k.Plan, err
		}
	}
	return k.Plan, nil
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (k *checker) refuse(remedy, format string, args ...any) {
	k.Obstacles = append(k.Obstacles, cloud.Obstacle{Problem: fmt.Sprintf(format, args...), Remedy: remedy})
}

// withKops returns the commands with which kOps puts changes to its spec in force.
func (k *checker) withKops(settings ...string) string {
	edit := ""
	if len(settings) > 0 {
		edit = "kops edit cluster " + k.Name + " --set " + strings.Join(settings, " --set ") + " && "
	}
	return edit + "kops reconcile cluster " + k.Name + " --yes"
}

func (k *checker) readSpec(ctx context.Context) (err error) {
	if k.docs, err = specstore.Read(ctx, k.Env, k.Name); err != nil {
		return err
	}
	if len(cluster.OfKind(k.docs, spec.KindCluster)) != 1 {
		return fmt.Errorf("%s/%s is not the spec of one kOps cluster", k.Name, kops.Config)
	}
	if provider := clusterOf(k.docs).Text("spec", "cloudProvider"); !k.Env.Providers.Describe(provider).Adopts {
		k.refuse("make a new cluster from its spec with `keelson create -f`, and move the workloads", "Keelson cannot adopt a cluster on %s for now, only one on AWS", strings.ToUpper(provider))
		return nil
	}
	if k.theirs, err = kops.Open(ctx, k.folder(), k.Stores); err != nil {
		k.refuse("kops update cluster "+k.Name+" --yes", "%v", err)
		return nil
	}
	k.checkKops(clusterOf(k.docs))
	k.docs = append(k.docs, k.theirs.Objects...)
	translate(k.docs, k.theirs.Completed)
	set, found := cluster.Parse(k.docs, cluster.Options{Providers: k.Env.Providers})
	for _, p := range slices.Concat(found.Errors, found.Unsupported, set.Conflicts) {
		if !k.explained(p) {
			k.refuse("change it with `kops edit`, and then run `"+k.withKops()+"`", "%v", p)
		}
	}
	if len(found.Errors) == 0 {
		k.set = set
		k.checkSpec()
	}
	return nil
}

// preview returns the cluster as it would be stored at a stage.
func (k *checker) preview(stage cloud.Stage) (*access.Cluster, error) {
	data, err := document.Encode(cluster.Merge(nil, k.docs)...)
	k.record.Documents = string(data)
	record, adoption := *k.record, *k.record.Adoption
	record.Adoption, adoption.Stage = &adoption, stage
	return k.Env.With(&record), err
}

func (k *checker) connect(ctx context.Context) (*access.Cluster, cloud.Infra, error) {
	c, err := k.preview(cloud.Borrowed)
	if err != nil {
		return nil, nil, err
	}
	infra, err := c.Connect(ctx, k.set.Cluster)
	return c, infra, err
}

// survey looks at the cloud, the keys, the backups and the running cluster.
func (k *checker) survey(ctx context.Context) error {
	_, infra, err := k.connect(ctx)
	if err != nil {
		return err
	}
	found, err := infra.Capabilities().Adopter.Survey(ctx, update.Intent(k.set, false).Model)
	if err != nil {
		return fmt.Errorf("look at the cluster's resources: %w", err)
	}
	k.Obstacles, k.record.Adoption.Inheritance = append(k.Obstacles, found.Obstacles...), found.Inheritance
	k.describeEtcd(found.Volumes)
	place(clusterOf(k.docs), found.Volumes)
	if err := cmp.Or(k.checkKeys(ctx), k.checkBackups(ctx), k.checkRunning(ctx)); err != nil || len(k.Obstacles) > 0 {
		k.set = nil
		return err
	}
	return nil
}

// describeEtcd records how etcd-manager has named the members, and what kOps' DNS controller needs of the API servers.
func (k *checker) describeEtcd(volumes []cloud.Volume) {
	s, adoption := &k.set.Cluster.Spec, k.record.Adoption
	adoption.Etcd, adoption.Annotations = map[string]state.EtcdLayout{}, map[string]string{}
	for _, etcd := range s.EtcdClusters {
		layout := state.EtcdLayout{Prefix: "etcd-" + etcd.Name + "-", Domain: ".internal." + k.Name, Shared: true, PeerCA: kops.PeerCA(etcd.Name)}
		if etcd.Name == "main" {
			layout.Prefix = "etcd-"
		}
		for _, v := range volumes {
			if v.Etcd != etcd.Name {
				continue
			}
			if layout.Volumes = append(layout.Volumes, v.ID); v.Holder == "" {
				k.refuse(k.validate(), "no machine holds the volume of member %s of etcd %s", v.Member, v.Etcd)
			}
		}
		adoption.Etcd[etcd.Name] = layout
	}
	if s.Topology.DNS.Type != spec.DNSNone && !s.API.LoadBalancer.UseForInternalAPI {
		adoption.Annotations[internalAnnotation] = nodeconfig.APIName(k.Name)
	}
	if slices.Contains(adoption.HeldNames, s.MasterPublicName) {
		adoption.Annotations[externalAnnotation] = s.MasterPublicName
	}
}

func (k *checker) validate() string {
	return "make `kops validate cluster " + k.Name + "` pass"
}

// plan completes the spec, and compiles it as at the commit, so that what would fail then is refused now.
func (k *checker) plan(ctx context.Context) error {
	c, err := k.preview(cloud.Committed)
	if err != nil {
		return err
	}
	addons, err := update.AddonNames(ctx, c, k.set)
	if err == nil {
		err = coexist(clusterOf(k.docs), addons)
	}
	if err == nil {
		c, err = k.preview(cloud.Committed)
	}
	if err == nil {
		k.set, err = k.parse(c)
	}
	var u *update.Update
	if err == nil {
		k.set.Cluster.Spec.EncryptionConfig = false // Its secret is not in Keelson's store yet.
		u, err = update.Prepare(ctx, c, k.set)
	}
	var changes *update.Plan
	if err == nil {
		changes, err = u.Plan(ctx)
	}
	if err != nil {
		k.refuse("put that right, with kOps if it is in the spec", "Keelson cannot plan this cluster: %v", err)
		return ctx.Err()
	}
	k.record.Adoption.Fingerprints = map[string]string{}
	for name, group := range u.Next.Groups {
		k.record.Adoption.Fingerprints[name] = group.Fingerprint
	}
	k.describe(changes)
	return nil
}
