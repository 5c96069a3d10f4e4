//go:build e2e

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/tests/internal/harness"
)

const findAssets = "find /var/lib/keelson/seed /var/lib/keelson/assets/blobs /var/lib/keelson/assets/installed -type f -size +1M"

// bakeReplace replaces the only worker, and returns the new one.
func bakeReplace(c *harness.Cluster) string {
	old := c.Workers()[0]
	c.Local("terminate", old)
	c.Eventually("a new worker is launched", harness.Timeout, func() error {
		if now := c.Workers(); len(now) != 1 || now[0] == old {
			return errors.New("none yet")
		}
		return nil
	})
	c.Ready()
	return c.Workers()[0]
}

func TestBake(t *testing.T) {
	t.Parallel()
	const secret = "swordfish-of-the-spec"
	c := harness.New(t)
	c.Create("--node-count", "1")
	c.Keelson("edit", "ig", "nodes", "--set", "spec.fileAssets[0].name=word", "--set", "spec.fileAssets[0].path=/srv/word", "--set", "spec.fileAssets[0].content="+secret)
	c.Keelson("update", "cluster", "--yes")
	image := filepath.Join(c.Dir, "images", "nodes")
	c.Keelson("toolbox", "bake", "nodes", "--out", image)
	rollRun(c, 1, "toolbox bake nodes --out "+image, "exists already")

	c.Logf("the image has no identity and no secret")
	for _, path := range []string{"etc/keelson", "var/lib/keelson/nodeup", "var/lib/keelson/seed/done", "var/lib/containerd/io.containerd.grpc.v1.introspection", "var/lib/cloud/instance"} {
		if _, err := os.Lstat(filepath.Join(image, path)); err == nil {
			t.Errorf("it has /%s", path)
		}
	}
	if id, _ := os.ReadFile(filepath.Join(image, "etc/machine-id")); len(id) > len("uninitialized\n") {
		t.Errorf("it has the machine ID %s", id)
	}
	script := c.Keelson("toolbox", "bake", "nodes")
	found, err := exec.CommandContext(t.Context(), "grep", "-rlF", "-e", secret, "-e", c.Name, filepath.Join(image, "etc"), filepath.Join(image, "var")).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 || strings.Contains(script, secret) {
		t.Errorf("the script or these files name the secret or the cluster: %s (%v)", found, err)
	}

	c.Logf("a machine boots from it with no download")
	c.Keelson("edit", "ig", "nodes", "--set", "spec.image="+image)
	c.Keelson("update", "cluster", "--yes")
	worker := bakeReplace(c)
	if fresh := c.Exec(worker, findAssets+" -cnewer /etc/hostname"); fresh != "" {
		t.Errorf("it has written %s", fresh)
	}
	c.Pod("first", worker)
	if r := c.TryExec(worker, script); r.Code == 0 || !strings.Contains(r.Stderr, "has joined a cluster") {
		t.Errorf("the script on a machine that has joined: %+v", r)
	}

	c.Logf("a stale image still joins and converges")
	c.Keelson("edit", "cluster", "--set", "spec.kubernetesVersion=1.34.0")
	c.Kubectl("delete", "pod", "first")
	rollRun(c, 0, "reconcile cluster --yes --post-drain-delay 1s")
	worker = bakeReplace(c)
	if version := c.Kubectl("get", "node", worker, "-o", "jsonpath={.status.nodeInfo.kubeletVersion}"); !strings.HasPrefix(version, "v1.34.0") {
		t.Errorf("its kubelet is %s", version)
	}
	c.Pod("second", worker)

	c.Logf("the script downloads for itself, as under Packer")
	c.Keelson("create", "ig", "builder", "--role", "Bastion", "--edit=false")
	c.Keelson("update", "cluster", "--yes")
	for _, m := range c.Instances() {
		if m.Group == "builder" {
			c.Eventually("the script has run", harness.Timeout, func() error { return c.TryExec(m.ID, "systemctl is-active multi-user.target").Err() })
			c.Exec(m.ID, c.Keelson("toolbox", "bake", "control-plane-a"))
			c.Exec(m.ID, "ls /var/lib/keelson/protokube/assets/installed/*-etcd/files/etcd /var/lib/containerd/*overlayfs/snapshots/*/fs/usr/local/bin/kube-apiserver")
			return
		}
	}
	t.Error("the group builder has no machine")
}

// TestVMBaked boots a baked image in QEMU.
func TestVMBaked(t *testing.T) {
	c := vmCluster(t)
	c.Create("--node-count", "1")
	c.Keelson("create", "-f", c.File("vms.yaml", strings.Replace(vmGroup, "minSize: 1", "minSize: 0\n  maxSize: 1", 1)))
	c.Keelson("update", "cluster", "--yes")
	image := filepath.Join(c.Dir, "images", "vms")
	c.Keelson("toolbox", "bake", "vms", "--out", image)
	c.Keelson("edit", "ig", "vms", "--set", "spec.image="+image, "--set", "spec.minSize=1")
	c.Keelson("update", "cluster", "--yes")
	vmValid(c)

	instances := c.Instances()
	vm := instances[slices.IndexFunc(instances, func(i harness.Instance) bool { return i.Group == "vms" })].ID
	if fresh := c.Exec(vm, findAssets+` -newerct "@$(awk '/^btime/ {print $2}' /proc/stat)"`); fresh != "" {
		t.Errorf("it has written %s", fresh)
	}
	c.Pod("first", vm)
}
