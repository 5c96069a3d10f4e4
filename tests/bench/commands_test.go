//go:build e2e

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/keelson/keelson/tests/internal/harness"
	"github.com/keelson/keelson/tests/testenv/growthtest"
)

// lived is a local cluster of two real machines that has been in use. For each step of its scale it has
// 10 more groups without machines, 100 objects in an addon, 100 pods that wait for a node, 10 users and 5 backups.
type lived struct {
	*harness.Cluster
	stopwatch
	scale int
}

func newLived(b *testing.B, scale int, record growthtest.Record) lived {
	c := harness.New(b)
	l := lived{c, stopwatch{b, c.Try, record, map[string]string{}}, scale}
	must(b, os.Mkdir(filepath.Join(c.Dir, "specs"), 0o700))
	c.File("specs/cluster.yaml", c.Keelson("create", "cluster", c.Name, "--cloud", "local", "--node-count", "1", "--dry-run", "-o", "yaml",
		"--set", "spec.addons[0].name=shop", "--set", "spec.addons[0].manifest="+l.writeAddon("a")))
	c.File("specs/groups.yaml", repeat(10*scale, `{apiVersion: kops.k8s.io/v1alpha2, kind: InstanceGroup,
  metadata: {name: pool-%[1]d, labels: {kops.k8s.io/cluster: `+c.Name+`}}, spec: {role: Node, minSize: 0, maxSize: 0, nodeLabels: {pool: p%[1]d}}}`))
	l.once("create -f specs")
	l.as("a new cluster").once("update cluster", "reconcile cluster --yes", "export kubeconfig --admin")
	c.Ready()
	c.Kubectl("create", "--validate=false", "-f", c.File("pods.yaml", repeat(100*scale,
		`{apiVersion: v1, kind: Pod, metadata: {name: pod-%d}, spec: {schedulingGates: [{name: bench}], containers: [{name: a, image: none}]}}`)))
	for i := range 10 * scale {
		c.Keelson("create", "user", fmt.Sprint("user-", i), "--role", "view", "--kubeconfig", "user.yaml", "--yes")
		must(b, os.Remove(filepath.Join(c.Dir, "user.yaml")))
	}
	for range 5 * scale {
		c.Keelson("etcd", "backup", "--etcd", "main")
	}
	c.Keelson("validate", "cluster", "--wait", "5m")
	l.words["WORKER"], l.words["CONTROL"] = c.Workers()[0], c.ControlPlane()[0]
	return l
}

// repeat returns YAML documents, each with its number in the format.
func repeat(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "---\n"+format+"\n", i)
	}
	return text.String()
}

// writeAddon gives each object a value, and returns the manifest's path.
func (l lived) writeAddon(value string) string {
	return l.File("shop.yaml", repeat(100*l.scale,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: shop-%d, namespace: default}, data: {value: `+value+`, text: `+strings.Repeat("word ", 200)+`}}`))
}

// BenchmarkCommandsOnACluster times every command that leaves the machines as they are.
func BenchmarkCommandsOnACluster(b *testing.B) {
	new(growthtest.Table).Run(b, func(b *testing.B, scale int, record growthtest.Record) {
		l := newLived(b, scale, record)
		l.timeStoreReads()
		l.thrice(
			"explain spec.kubelet", "explain --schema", "toolbox alerts", "check -f specs", "toolbox template --template specs",
			"toolbox policy viewer --state s3://bucket --offline", "toolbox scrub",
			"get instances", "get addons", "get addons shop -o yaml", "get certificates", "get assets", "etcd status", "validate cluster",
			"logs WORKER kubelet --lines 1000", "toolbox shell CONTROL -- true", "toolbox local exec WORKER -- true",
			"toolbox local console WORKER", "toolbox local volumes",
			"update cluster", "update cluster --yes", "reconcile cluster", "rolling-update cluster", "upgrade cluster", "apply -f specs", "drift -f specs",
			"rotate ca", "etcd restore", "toolbox repair-store", "delete instance WORKER", "delete cluster",
			"pause addon shop --reason bench", "resume addon shop",
		)
		l.once("toolbox dump --dir dump", "etcd backup", "etcd verify", "etcd defrag --yes")
		l.timeOffsite()
		l.timeEdits()
		l.writeAddon("b")
		changed := l.as("each object of the addon changes")
		changed.thrice("apply -f specs", "apply -f specs --out plan.json -o markdown", "apply --plan plan.json")
		changed.once("apply --plan plan.json --yes", "rollback", "rollback --yes")
		l.once("delete cluster --yes --delete-backups")
	})
}

// timeStoreReads also holds the commands that only read the store to their budget.
func (l lived) timeStoreReads() {
	const budget = 100 * time.Millisecond
	least, s := map[string]time.Duration{}, l.stopwatch
	s.record = func(name string, cost growthtest.Cost) {
		if l.record(name, cost); least[name] == 0 || cost.Wall < least[name] {
			least[name] = cost.Wall
		}
	}
	s.thrice("version", "get clusters", "get all -o yaml", "get instancegroups", "get nodeconfig pool-1", "get revisions", "get history",
		"get secrets", "get sshpublickeys", "get users", "etcd backups", "export kubeconfig --admin")
	for name, took := range least {
		if l.scale == 1 && took > budget {
			l.b.Errorf("%s takes %s, and the target is at most %s", name, took, budget)
		}
	}
}

func (l lived) timeOffsite() {
	identity, err := age.GenerateHybridIdentity()
	must(l.b, err)
	l.words["RECIPIENT"], l.words["COPIES"] = identity.Recipient().String(), filepath.Join(l.Dir, "copies")
	l.File("key.txt", identity.String())
	l.once("etcd backup --to COPIES --recipient RECIPIENT", "etcd verify --from COPIES --identity key.txt", "etcd rebuild --from COPIES --identity key.txt --print-spec")
}

// timeEdits leaves the stored spec as it was.
func (l lived) timeEdits() {
	l.File("docker.json", `{"auths": {"registry.invalid": {"auth": "YTpi"}}}`)
	l.File("id.pub", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl")
	l.thrice(
		"edit cluster --set spec.kubelet.maxPods=64", "edit instancegroup pool-1 --set spec.maxSize=1", "replace -f specs",
		"create instancegroup batch --edit=false", "delete instancegroup batch --yes",
		"create secret dockerconfig -f docker.json", "delete secret dockerconfig", "create sshpublickey -i id.pub", "delete sshpublickey",
	)
	l.once("create user auditor --role view --kubeconfig auditor.yaml --yes", "delete user auditor --yes")
}

// BenchmarkCommandsThatRestart times the commands that restart or replace something, and those that meet a machine which is off.
func BenchmarkCommandsThatRestart(b *testing.B) {
	new(growthtest.Table).Run(b, func(b *testing.B, scale int, record growthtest.Record) {
		l := newLived(b, scale, record)
		l.once("validate cluster --smoke --smoke-skip egress", "restart WORKER kubelet --yes")
		l.Keelson("edit", "cluster", "--set", "spec.kubelet.maxPods=64")
		l.as("a kubelet setting").once("update cluster --yes", "rolling-update cluster --yes")
		l.once("rotate ca --yes --restart-pods", "etcd backup", "etcd restore --yes")
		l.as("after the restore").once("validate cluster --wait 5m")

		l.Keelson("export", "kubeconfig", "--admin")
		l.Pod("stranded", l.Kubectl("get", "nodes", "--selector", "node-role.kubernetes.io/node", "-o", "jsonpath={.items[0].metadata.name}"))
		l.once("toolbox local kill WORKER")
		l.as("it is off").once("delete instance WORKER --yes")

		l.Local("kill", l.words["CONTROL"])
		l.Keelson("edit", "cluster", "--set", "spec.kubelet.maxPods=65")
		off := l.as("the control plane is off")
		off.once("update cluster", "reconcile cluster", "get instances")
		off.exits(1, "etcd status")
		off.exits(1, "validate cluster")
	})
}
