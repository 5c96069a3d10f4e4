//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson/keelson/images"
	"github.com/keelson/keelson/internal/release/kubeversion"
	"github.com/keelson/keelson/internal/release/versions"
	"github.com/keelson/keelson/tests/internal/harness"
)

// TestUpgradeThroughEachMinor takes a cluster from the last prebuilt Kubernetes to the newest, as a user would,
// while a client writes and another calls a Deployment. Its first run compiles each version.
func TestUpgradeThroughEachMinor(t *testing.T) {
	t.Parallel()
	steps := []string{"1.35.12", "1.36.8", "1.37.3"}
	if last := steps[len(steps)-1]; versions.Minor(last) != kubeversion.Newest().Minor() {
		t.Fatalf("new clusters get %s, and this scenario ends at %s", kubeversion.Newest().Version, last)
	}
	c := harness.New(t)
	c.Create("--node-count", "2")
	writer, traffic, machines := c.Writer(), c.Traffic(), rollMachines(c)
	rollRun(c, 0, "validate cluster --wait 1m", "Kubernetes 1.34 reached its end of life")
	rollRun(c, 0, "upgrade cluster", `"1.34.3" -> "1.35.`)
	rollRun(c, 1, "upgrade cluster --yes --kubernetes-version "+steps[1], "minor version")

	for _, version := range steps {
		// Compiling may take longer than a command is given.
		if _, err := images.Resolve(t.Context(), images.Options{Local: true, KubernetesVersion: version, Progress: os.Stderr}); err != nil {
			t.Fatal(err)
		}
		traffic.Outage(c)
		rollRun(c, 0, "upgrade cluster --yes --kubernetes-version "+version)
		rollRun(c, 0, "reconcile cluster --yes")
		rollEveryNode(c, "the kubelets are "+version, func(n corev1.Node) bool { return n.Status.NodeInfo.KubeletVersion == "v"+version })
		c.Eventually("the control plane and kube-proxy are "+version, harness.Timeout, func() error {
			running := c.TryKubectl("--namespace", "kube-system", "get", "pods", "--field-selector", "status.phase=Running", "-o", "jsonpath={..spec.containers[*].image}").Stdout
			if want := 3 + len(machines); strings.Count(running, ":v"+version) != want {
				return fmt.Errorf("want %d such pods in %s", want, running)
			}
			return nil
		})
		writer.Verify()
		if outage := traffic.Outage(c); outage > rollOutage {
			t.Errorf("on the way to %s, requests failed for %s", version, outage)
		}
		rollRun(c, 0, "validate cluster --wait 3m --smoke")
	}
	rollWantMachines(c, machines)
	rollRun(c, 0, "reconcile cluster --detailed-exitcode")
}
