//go:build e2e && linux

package adopt

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/keelson/keelson/tests/testenv/apiserver"
	"github.com/keelson/keelson/tests/testenv/growthtest"
	"github.com/keelson/keelson/tests/testenv/kopstest"
	"github.com/keelson/keelson/tests/testenv/netnstest"
)

// BenchmarkAdoptionsFirstRun times `adopt cluster` without --yes, on the real kOps' cluster of 30 workers and of 300.
// Its CPU time includes that of the proxy before moto, which runs in this process.
func BenchmarkAdoptionsFirstRun(b *testing.B) {
	programs := kopstest.Build(b)
	if !netnstest.Enter(b, "") {
		return
	}
	serveNames(b)
	(&growthtest.Table{CPUOnly: true}).Run(b, func(b *testing.B, scale int, record growthtest.Record) {
		a := newStillAccount(b, programs, apiserver.Start(b, "--disable-admission-plugins=ServiceAccount"), "large.k8s.local", "1.34.3", kopstest.EtcdVersion,
			[]string{"--zones", "us-east-2a,us-east-2b,us-east-2c", "--node-count", fmt.Sprint(30 * scale)})
		a.simulate(b, map[string]bool{})
		for range 2 {
			start, cpu := time.Now(), ownCPU()
			if plan, err := a.open(b).Check(b.Context()); err != nil || len(plan.Obstacles) > 0 {
				b.Fatalf("%v %+v", err, plan)
			}
			record("adopt cluster", growthtest.Cost{Wall: time.Since(start), CPU: ownCPU() - cpu})
		}
	})
}

func ownCPU() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
