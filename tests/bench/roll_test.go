//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/keelson/keelson/tests/internal/harness"
)

// BenchmarkRollInPlace rolls a kubelet setting to three workers, in place and then with --force.
func BenchmarkRollInPlace(b *testing.B) {
	c := harness.New(b)
	c.Create("--node-count", "3")
	c.Kubectl("--namespace", "kube-system", "rollout", "status", "deployment/coredns")
	group, maxPods := c.Instances()[1].Group, 100
	roll := func(flags ...string) time.Duration {
		maxPods++
		c.Keelson("edit", "ig", group, "--set", fmt.Sprint("spec.kubelet.maxPods=", maxPods))
		c.Keelson("update", "cluster", "--yes")
		start := time.Now()
		c.Keelson(append([]string{"rolling-update", "cluster", "--yes", "--instance-group", group}, flags...)...)
		took := time.Since(start)
		c.Ready()
		c.Kubectl("wait", "nodes", "--selector", "kops.k8s.io/instancegroup="+group, fmt.Sprint("--for=jsonpath={.status.capacity.pods}=", maxPods))
		return took
	}
	var inPlace, forced time.Duration
	for b.Loop() {
		inPlace += roll()
		forced += roll("--force")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(inPlace.Seconds()/float64(b.N), "in-place-s")
	b.ReportMetric(forced.Seconds()/float64(b.N), "force-s")
	b.ReportMetric(forced.Seconds()/inPlace.Seconds(), "speedup")
	if forced < 5*inPlace {
		b.Errorf("in place took %s and --force %s, and the target is a speedup of at least 5", inPlace, forced)
	}
}
