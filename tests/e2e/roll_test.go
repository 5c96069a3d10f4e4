//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/tests/internal/harness"
)

// rollOutage is the longest that requests to a two-replica Service may fail.
const rollOutage = 2 * time.Second

// TestRoll takes one cluster through every kind of change, while a client calls a Service.
func TestRoll(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Create("--node-count", "2")
	traffic := c.Traffic()
	for _, scenario := range []struct {
		name string
		run  func(*harness.Cluster)
	}{
		{"kubelet setting", rollKubeletSetting},
		{"rollback", rollBack},
		{"labels and taints", rollLabelsAndTaints},
		{"bad kubelet flag", rollBadKubeletFlag},
		{"bad API server flag", rollBadAPIServerFlag},
		{"broken nodeup", rollBrokenNodeup},
		{"cut off", rollCutOff},
		{"bad image", rollBadImage},
		{"blocking budget and abort", rollBlockingBudget},
		{"killed and resumed", rollKilledAndResumed},
		{"grow and shrink", rollGrowAndShrink},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			c := c.With(t)
			scenario.run(c)
			c.Ready()
			if outage := traffic.Outage(c); outage > rollOutage {
				t.Errorf("requests failed for %s", outage)
			}
			if marked := rollMarks(c); len(marked) > 0 {
				t.Errorf("cordons or taints are left: %v", marked)
			}
		})
	}
	// The client goes with this machine.
	t.Run("the only control-plane machine", func(t *testing.T) { rollOnlyControlPlane(c.With(t)) })
}

// rollRun runs keelson, which must end with this code and say all of these things.
func rollRun(c *harness.Cluster, code int, command string, says ...string) string {
	c.T.Helper()
	r := c.Try(strings.Fields(command)...)
	output := r.Stdout + r.Stderr
	c.Logf("keelson %s\n%s", command, output)
	if r.Code != code {
		c.T.Fatalf("exit code %d, want %d", r.Code, code)
	}
	for _, text := range says {
		if !strings.Contains(output, text) {
			c.T.Errorf("the output lacks %q", text)
		}
	}
	return output
}

func rollNodes(c *harness.Cluster) []corev1.Node {
	c.T.Helper()
	nodes, err := c.Kube().CoreV1().Nodes().List(c.T.Context(), metav1.ListOptions{})
	if err != nil {
		c.T.Fatal(err)
	}
	return nodes.Items
}

// rollMarks lists the nodes' cordons, and their taints from a roll.
func rollMarks(c *harness.Cluster) (marks []string) {
	c.T.Helper()
	for _, node := range rollNodes(c) {
		if node.Spec.Unschedulable {
			marks = append(marks, node.Name+" cordoned")
		}
		if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == "kops.k8s.io/scheduled-for-update" }) {
			marks = append(marks, node.Name+" tainted")
		}
	}
	return marks
}

// rollGroup returns the name of the workers' group.
func rollGroup(c *harness.Cluster) string {
	instances := c.Instances()
	return instances[slices.IndexFunc(instances, func(i harness.Instance) bool { return i.Role == "Node" })].Group
}

// rollUnchanged returns a check that a script still prints on these machines what it does now.
func rollUnchanged(c *harness.Cluster, machines []string, script string) (check func()) {
	look := func() map[string]string {
		seen := map[string]string{}
		for _, id := range machines {
			if seen[id] = c.Exec(id, script); seen[id] == "" {
				c.T.Fatalf("%s prints nothing on %s", script, id)
			}
		}
		return seen
	}
	before := look()
	return func() {
		c.T.Helper()
		if after := look(); !maps.Equal(before, after) {
			c.T.Errorf("%s printed\n%v\nand now prints\n%v", script, before, after)
		}
	}
}

const (
	rollContainers = "ctr --namespace k8s.io tasks list | grep RUNNING | sort"
	rollServices   = "systemctl show --property InvocationID kubelet containerd nodeup"
)

func rollMachines(c *harness.Cluster) []string { return append(c.ControlPlane(), c.Workers()...) }

func rollWantMachines(c *harness.Cluster, want []string) {
	c.T.Helper()
	if got := rollMachines(c); !slices.Equal(got, want) {
		c.T.Errorf("the machines are %v, want %v", got, want)
	}
}

// rollEveryNode waits until the nodes that have these names, or else all, pass a check.
func rollEveryNode(c *harness.Cluster, what string, check func(corev1.Node) bool, names ...string) {
	c.T.Helper()
	c.Eventually(what, time.Minute, func() error {
		for _, node := range rollNodes(c) {
			if (len(names) == 0 || slices.Contains(names, node.Name)) && !check(node) {
				return fmt.Errorf("not so on %s: %v %v", node.Name, node.Labels, node.Spec.Taints)
			}
		}
		return nil
	})
}
