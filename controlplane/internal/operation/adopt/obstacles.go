package adopt

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/release/versions"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/pkg/spec"
)

const (
	oldestKubernetes = 32
	// backupSlack is how long after its interval a backup still counts as fresh.
	backupSlack = 5 * time.Minute
	leastCALife = 30 * 24 * time.Hour
)

// checkKops refuses what the spec shows as kOps completed it.
func (k *checker) checkKops(written *document.Document) {
	completed := k.theirs.Completed
	value := func(keys ...string) string { return completed.Text(append([]string{"spec"}, keys...)...) }
	if written.Text("metadata", "generation") != completed.Text("metadata", "generation") {
		k.refuse(k.withKops(), "the spec was edited after kOps' last update")
	}
	if minor := versions.Minor(value("kubernetesVersion")); minor < oldestKubernetes {
		var steps []string
		for minor++; minor <= oldestKubernetes; minor++ {
			apply := "kops update cluster " + k.Name + " --yes && kops rolling-update cluster " + k.Name + " --yes"
			if minor >= 31 {
				apply = k.withKops()
			}
			steps = append(steps, fmt.Sprintf("with kOps 1.%d: kops upgrade cluster %s --yes && %s", minor, k.Name, apply))
		}
		k.refuse(strings.Join(steps, "\n"), "it runs Kubernetes %s, and Keelson needs 1.%d or later", value("kubernetesVersion"), oldestKubernetes)
	}
	if strings.HasSuffix(k.Name, ".k8s.local") && value("topology", "dns", "type") != spec.DNSNone {
		k.refuse(k.withKops("spec.networking.topology.dns=None"), "its workers find the API by gossip, which Keelson's machines do not speak")
	}
	if completed.At("spec.api.loadBalancer") != nil && value("api", "loadBalancer", "class") != "Network" {
		k.refuse(k.withKops("spec.api.loadBalancer.class=Network")+"\nThis gives the API a new balancer.", "the API has a classic balancer")
	}
	if networks := items(completed.At("spec.networking")); len(networks) == 0 || slices.Contains([]string{"kubenet", "kopeio"}, networks[0].Value) {
		k.refuse("move to another pod network with kOps, or make a new cluster", "Keelson has no pod network that can run beside kubenet or kopeio")
	}
	for _, etcd := range items(completed.At("spec.etcdClusters")) {
		if version := textAt(etcd, "version"); versions.Minor(version) < versions.Minor(cluster.OldestEtcd) {
			k.refuse("kops edit cluster "+k.Name+" --unset 'spec.etcdClusters[*].version' && "+k.withKops(), "etcd %s is at %s, and Keelson needs 3.5 or later", textAt(etcd, "name"), version)
		}
	}
}

// explained reports whether checkKops has a better answer than the spec's own check.
func (k *checker) explained(p document.Problem) bool {
	return len(k.Obstacles) > 0 && (p.Path == "spec.api.loadBalancer.class" ||
		p.Path == "spec.kubernetesVersion" && versions.Minor(k.theirs.Completed.Text("spec", "kubernetesVersion")) < oldestKubernetes)
}

// checkSpec refuses what Keelson can build, and cannot run beside kOps' machines.
func (k *checker) checkSpec() {
	if cloud.HasIPv6(&k.set.Cluster.Spec) {
		k.refuse("make a new cluster from its spec, and move the workloads", "its pods have IPv6 addresses")
	}
	for _, g := range k.set.Groups {
		name, s := g.Metadata.Name, g.Spec
		if s.WarmPool.Enabled() {
			k.refuse("remove warmPool with `kops edit`, and run `kops update cluster "+k.Name+" --yes`; it can come back afterwards", "group %s has a warm pool, whose machines kOps has set up", name)
		}
		if s.Role == spec.RoleAPIServer {
			k.refuse("kops delete instancegroup "+name+" --name "+k.Name+" --yes; it can come back afterwards", "group %s has the role APIServer", name)
		}
		if s.Role == spec.RoleNode && (s.InstanceMetadata.HTTPPutResponseHopLimit > 1 || s.InstanceMetadata.HTTPTokens != "required") {
			k.Notes = append(k.Notes, fmt.Sprintf("Pods of group %s can reach the metadata service, and on Keelson's workers only those on the host's network can. "+
				"First give those that use the machine's role one of their own.", name))
		}
	}
}

func etcdNames(s *spec.ClusterSpec) (names []string) {
	for _, etcd := range s.EtcdClusters {
		names = append(names, etcd.Name)
	}
	return names
}

func (k *checker) checkKeys(ctx context.Context) (err error) {
	s := &k.set.Cluster.Spec
	if k.keys, err = k.theirs.Keys(ctx, etcdNames(s)); err != nil {
		k.refuse("give these credentials the right to read kOps' keys; if one is missing, run `"+k.withKops()+"`", "%v", err)
		return ctx.Err()
	}
	for _, keyset := range pki.Keysets() {
		if ca, err := pki.ParseCertificate([]byte(k.keys.Primary(keyset).Public)); err == nil && time.Until(ca.NotAfter) < leastCALife {
			k.refuse("rotate it as kOps' manual says, beginning with `kops create keypair all --name "+k.Name+"`", "the CA %s expires on %s", ca.Subject.CommonName, ca.NotAfter.Format(time.DateOnly))
		}
	}
	config, err := k.theirs.Secret(ctx, wire.SecretEncryptionConfig)
	if err == nil && config == nil && s.EncryptionConfig {
		k.refuse("kops create secret encryptionconfig --name "+k.Name+" -f FILE, with the file that the API servers have", "spec.encryptionConfig is true, and kOps has no such secret")
	}
	return err
}

// checkBackups reads each etcd cluster's newest snapshot through. It is what a restore would start from, if all else failed.
func (k *checker) checkBackups(ctx context.Context) error {
	for i, etcd := range k.set.Cluster.Spec.EtcdClusters {
		backups, err := k.theirs.Backups(ctx, i, etcd.Name)
		if err != nil {
			return err
		}
		logs := "read the log of the pod etcd-manager-" + etcd.Name + " in kube-system"
		version := textAt(k.theirs.Completed.At(fmt.Sprintf("spec.etcdClusters[%d]", i)), "version")
		if !backups.Created {
			k.refuse("do not restart any machine; "+logs, "etcd %s has lost its marker control/etcd-cluster-created, so etcd-manager would form an empty cluster", etcd.Name)
		}
		for _, command := range backups.Commands {
			k.refuse("let it run, or remove it with `etcd-manager-ctl delete-command`", "etcd %s has the queued command %s, which the next change of leader carries out", etcd.Name, command)
		}
		switch age := time.Since(backups.Newest); {
		case backups.Newest.IsZero():
			k.refuse(logs, "etcd %s has no backup", etcd.Name)
		case age > time.Duration(etcd.Manager.BackupInterval)+backupSlack:
			k.refuse(logs, "the newest backup of etcd %s is %s old", etcd.Name, age.Round(time.Minute))
		case versions.Minor(backups.EtcdVersion) != versions.Minor(version):
			k.refuse(k.withKops()+", and wait for the next backup", "etcd %s runs %s, and the spec says %s", etcd.Name, backups.EtcdVersion, version)
		default:
			if err := backups.Snapshot(ctx, state.VerifySnapshot); err != nil {
				k.refuse("wait for the next backup; if that is damaged too, "+logs, "etcd %s: %v", etcd.Name, err)
			}
		}
	}
	return ctx.Err()
}

// checkRunning refuses a control plane that cannot spare a machine, or that has yet to take an upgrade.
func (k *checker) checkRunning(ctx context.Context) error {
	c, infra, err := k.connect(ctx)
	if err != nil || k.keys == nil {
		return err
	}
	s := &k.set.Cluster.Spec
	if platform, err := infra.Platform(ctx); err != nil {
		return err
	} else if issuer := k.theirs.Completed.Text("spec", "kubeAPIServer", "serviceAccountIssuer"); platform.Issuer != "" && platform.Issuer != issuer {
		k.refuse("make a new cluster from its spec, and move the workloads", "its tokens' issuer is %s, and Keelson would register its discovery store as %s", issuer, platform.Issuer)
	}
	w, err := k.watch(ctx, c, infra, s, k.keys)
	if err != nil {
		k.refuse(k.validate(), "%v", err)
		return ctx.Err()
	}
	seen, err := w.observe(ctx)
	if err != nil {
		return err
	}
	if seen.noAPI != nil {
		k.refuse("run this where `kops validate cluster "+k.Name+"` passes", "the API does not answer: %v", seen.noAPI)
		return ctx.Err()
	}
	if reason := seen.controlPlaneLacks(""); reason != "" {
		k.refuse(k.validate(), "the control plane is not whole: it waits for %s", reason)
	}
	for _, m := range seen.controlPlane() {
		if runs := strings.TrimPrefix(seen.nodes[m.Node].version, "v"); runs != "" && runs != s.KubernetesVersion {
			k.refuse(k.withKops(), "%s runs Kubernetes %s, and the spec says %s", m.ID, runs, s.KubernetesVersion)
		}
	}
	return nil
}
