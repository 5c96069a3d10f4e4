//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/tests/internal/harness"
)

func TestEtcdFaults(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Create("--control-plane-count", "3", "--node-count", "0")
	leader := c.EtcdWhole(3)
	w := c.Writer()
	w.Verify()

	c.Local("kill", leader)
	w.Verify()
	c.EtcdSays(string(report.EtcdMemberDown))
	c.Local("start", leader)
	leader = c.EtcdWhole(3)

	c.Local("partition", leader)
	w.Verify()
	c.EtcdSays(string(report.EtcdMemberDown))
	c.Local("heal", leader)
	leader = c.EtcdWhole(3)

	c.Local("terminate", leader)
	w.Verify()
	leader = c.EtcdWhole(3, leader)

	c.WipeMember(leader, "main")
	c.EtcdWhole(3)
	w.Verify()

	c.Logf("deleting the store's etcd files")
	for _, dir := range []string{"etcd", "private/backups"} {
		if err := os.Rename(c.StoredFile(dir), filepath.Join(c.Dir, "deleted-"+filepath.Base(dir))); err != nil {
			t.Fatal(err)
		}
	}
	c.Keelson("update", "cluster", "--yes")
	if _, err := os.Stat(filepath.Join(c.Store, c.Name, "etcd")); err == nil {
		t.Error("an update wrote a second permit")
	}

	gone := c.ControlPlane()
	c.Local("fault", "launch")
	for _, id := range gone {
		c.Local("terminate", id)
	}
	c.Local("fault", "launch", "--clear")
	c.EtcdWhole(3, gone...)
	w.Verify()
	c.Ready()

	machines := c.ControlPlane()
	c.Local("fault", "store")
	c.Local("fault", "api")
	w.Verify()
	for _, verb := range []string{"kill", "start"} {
		for _, id := range machines {
			c.Local(verb, id)
		}
	}
	w.Verify()
	c.Local("fault", "api", "--clear")
	c.Local("fault", "store", "--clear")
	c.EtcdWhole(3)
	c.Logf("%s", c.Keelson("etcd", "defrag", "--yes"))
	w.Verify()
}

// etcdAPIServerGroup runs an API server without etcd.
const etcdAPIServerGroup = `
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: api, labels: {kops.k8s.io/cluster: test.k8s.local}}
spec: {role: APIServer, minSize: 1, maxSize: 1}
`

// TestEtcdGrowth also has a machine with the role APIServer, which must follow the members throughout.
func TestEtcdGrowth(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	resize := func(count string) {
		c.Logf("applying a spec with %s control-plane machines", count)
		spec := c.Keelson("create", "cluster", c.Name, "--cloud", "local", "--control-plane-count", count, "--node-count", "0",
			"--dry-run", "-o", "yaml", "--state", filepath.Join(c.Dir, "nowhere"))
		c.Keelson("apply", "--prune", "--yes", "-f", c.File("cluster.yaml", spec+etcdAPIServerGroup))
	}
	resize("1")
	c.Keelson("export", "kubeconfig", "--admin")
	c.Ready()
	w := c.Writer()
	w.Verify()
	var api string
	for _, instance := range c.Instances() {
		if instance.Role == "APIServer" {
			api = instance.ID
		}
	}
	// serves reads from etcd through that machine's own API server, and returns the server's process.
	serves := func() (process string) {
		t.Helper()
		c.Eventually("the API server without etcd serves", harness.Timeout, func() error {
			r := c.TryExec(api, `cd /etc/keelson/credentials/kubelet
				for path in readyz api/v1/services; do
					curl -fsS -m 10 -o /dev/null --cacert kubernetes-ca.crt --cert kubelet.pem https://127.0.0.1/$path
				done
				test "$(pgrep -cx kube-apiserver)" = 1 # A standby may still be stopping.
				pgrep -x kube-apiserver`)
			process = r.Stdout
			return r.Err()
		})
		return process
	}
	serves()

	resize("3")
	c.EtcdWhole(3)
	w.Verify()
	c.Ready()
	if backups := c.Keelson("etcd", "backups"); !strings.Contains(backups, "before adding member b") {
		t.Errorf("no backup came before the change:\n%s", backups)
	}
	serves()

	resize("1")
	only := c.EtcdWhole(1)
	w.Verify()
	c.Ready()
	before := serves()

	c.Local("terminate", only)
	c.EtcdWhole(1, only)
	if after := serves(); after != before {
		t.Errorf("the API server was restarted to follow the member: process %q, then %q", before, after)
	}
	w.Verify()
}
