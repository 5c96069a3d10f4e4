//go:build e2e

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson/keelson/tests/internal/corpus"
	"github.com/keelson/keelson/tests/internal/harness"
	"github.com/keelson/keelson/tests/testenv/awstest"
	"github.com/keelson/keelson/tests/testenv/charts"
	"github.com/keelson/keelson/tests/testenv/growthtest"
	"github.com/keelson/keelson/tests/testenv/platformtest"
)

const fleetName = "fleet.k8s.local"

// BenchmarkCommandsOnAFleet times commands on AWS, for 50 workers in 5 groups and 500 in 50.
// The cloud and the store are moto's, and the control plane is simulated.
func BenchmarkCommandsOnAFleet(b *testing.B) {
	(&growthtest.Table{CPUOnly: true}).Run(b, func(b *testing.B, scale int, record growthtest.Record) {
		account, k, dir := awstest.Start(b), corpus.New(b, append(platformtest.Charts(), charts.Stepwise()...)...), b.TempDir()
		account.Bucket("state", awstest.Region)
		k.Env = append(append(k.Env, account.Env()...), "KEELSON_STATE_STORE=s3://state", "KEELSON_CLUSTER_NAME="+fleetName)
		s := stopwatch{b, func(args ...string) harness.Result { return k.Try(b, args...) }, record, map[string]string{
			"SPEC": filepath.Join(dir, "spec.yaml"), "PLAN": filepath.Join(dir, "plan.json"), "DIR": filepath.Join(dir, "dump"),
		}}
		zone := awstest.Region + "a"
		spec := k.Run(b, "create", "cluster", fleetName, "--zones", zone, "--node-count", "10", "--dry-run", "-o", "yaml").Stdout +
			repeat(5*scale-1, fmt.Sprintf(`{apiVersion: kops.k8s.io/v1alpha2, kind: InstanceGroup, metadata: {name: pool-%%d, labels: {kops.k8s.io/cluster: %s}},
  spec: {role: Node, minSize: 10, maxSize: 10, machineType: t3.medium, subnets: [%s]}}`, fleetName, zone))
		must(b, os.WriteFile(s.words["SPEC"], []byte(spec), 0o600))
		k.Run(b, "create", "-f", s.words["SPEC"])
		s.as("a new cluster").once("update cluster", "update cluster --yes")
		s.once("update cluster")

		simulateControlPlane(b, account)
		s.once("get instancegroups", "get instances", "validate cluster", "rolling-update cluster", "toolbox dump --dir DIR")
		s.once("apply -f SPEC --out PLAN", "apply --plan PLAN", "delete cluster", "delete cluster --yes")
	})
}
