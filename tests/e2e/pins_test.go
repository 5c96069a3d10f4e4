//go:build e2e

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/release/kubeversion"
	"github.com/keelson/keelson/tests/internal/harness"
)

// TestPins starts from a cluster of the first release, which records no pins, and whose image has no ID but its name.
func TestPins(t *testing.T) {
	t.Parallel()
	c := harness.New(t).Using(harness.Release(t, releasedCommits[0]))
	c.Create("--node-count", "1")
	machines := rollMachines(c)
	c.Using(harness.Bin(t))

	c.Logf("an edit brings today's programs, and a rollback to the release's revision keeps them")
	c.Keelson("edit", "cluster", "--set", "spec.kubelet.maxPods=64")
	if plan := rollRun(c, 0, "reconcile cluster --yes", "asset/nodeup"); strings.Contains(plan, "pinnedImage") || strings.Contains(plan, "pin/") {
		t.Error("a pin has moved")
	}
	rollRun(c, 0, "rollback --to 1 --yes", "maxPods")
	rollWantMachines(c, machines)
	for _, id := range machines {
		running := c.Exec(id, "sha256sum </proc/$(systemctl show -p MainPID --value nodeup)/exe")
		if want := digest(t, filepath.Join(harness.Bin(t), "nodeup")); !strings.HasPrefix(running, want) {
			t.Errorf("after the rollback, %s runs the nodeup %s, want %s", id, running, want)
		}
	}

	c.Logf("an upgrade moves the image, and the new one boots")
	upgrade := "upgrade cluster --kubernetes-version " + kubeversion.NewestPrebuilt() // The cluster has that one already.
	rollRun(c, 0, upgrade+" --yes", "pin machine image local: local -> local@")
	rollRun(c, 0, "reconcile cluster --yes --post-drain-delay 1s", "pinnedImage")
	c.Ready()
	if now := rollMachines(c); len(now) != len(machines) || slices.ContainsFunc(now, func(id string) bool { return slices.Contains(machines, id) }) {
		t.Errorf("the machines %v became %v, want all replaced", machines, now)
	}
	rollRun(c, 0, upgrade, "No changes")
}
