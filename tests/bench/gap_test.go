//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/keelson/keelson/tests/internal/harness"
)

// firstRelease is the commit that the times are compared with.
const firstRelease = "5b2b653"

// BenchmarkGap changes a lone control plane in three ways while a client calls it, with the first release and with this one.
func BenchmarkGap(b *testing.B) {
	changes := []string{"setting", "rotation", "replacement"}
	seen := map[string]harness.Calls{}
	for _, release := range [][2]string{{"first", harness.Release(b, firstRelease)}, {"this", harness.Bin(b)}} {
		b.Run(release[0], func(b *testing.B) {
			for b.Loop() {
				c := harness.New(b).Using(release[1])
				c.Create("--node-count", "1")
				c.Kubectl("--namespace", "kube-system", "rollout", "status", "deployment/coredns")
				c.Keelson("edit", "cluster", "--set", "spec.kubeAPIServer.maxRequestsInflight=500")
				for i, command := range [][]string{
					{"reconcile", "cluster", "--yes"},
					{"rotate", "ca", "--yes", "--restart-pods"},
					{"delete", "instance", c.ControlPlane()[0], "--yes"},
				} {
					c.Keelson("validate", "cluster", "--wait", "5m")
					calls := c.Calling(func() { c.Keelson(command...) })
					fmt.Printf("%-5s %-11s %s\n", release[0], changes[i], calls)
					seen[release[0]+changes[i]] = calls
				}
			}
		})
	}
	for _, change := range changes {
		if failures := seen["this"+change].Failures; len(failures) > 0 {
			b.Errorf("the %s lost %d calls, the first %s", change, len(failures), failures[0])
		}
	}
	if len(seen) < 2*len(changes) {
		return // The -bench pattern left one of them out.
	}
	compare := func(what string, ours, theirs time.Duration, target float64) {
		ratio := ours.Seconds() / theirs.Seconds()
		if fmt.Printf("%s: ratio %.2f (target %.2f)\n", what, ratio, target); ratio > target {
			b.Errorf("%s takes %.2f of the first release's time, and the target is at most %.2f", what, ratio, target)
		}
	}
	compare("a CA rotation", seen["thisrotation"].Took, seen["firstrotation"].Took, 1./2)
	compare("a replacement's gap", seen["thisreplacement"].Gap, seen["firstreplacement"].Gap, 1./3)
}
