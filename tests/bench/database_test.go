//go:build e2e

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"

	"github.com/keelson/keelson/tests/internal/harness"
	"github.com/keelson/keelson/tests/testenv/growthtest"
)

// fillEtcd writes megabytes, of JSON with names and IDs in it, beside Kubernetes' own keys.
const fillEtcd = `set -e
od -An -v -tx4 /dev/urandom | head -n 8000 | while read a b c d; do
	echo "{\"name\":\"web-$a\",\"namespace\":\"shop\",\"uid\":\"$b-$c-$d\",\"labels\":{\"app.kubernetes.io/name\":\"web\"},\"phase\":\"Running\"}"
done | head -c 1000000 >/tmp/value
seq %d | xargs -P 4 -I N sh -c 'etcdctl --command-timeout 1m put /bench/N </tmp/value >/dev/null'`

// BenchmarkLargeDatabase backs up and restores 200 MB and 2 GB of etcd, with one member. It needs 12 GB of disk.
func BenchmarkLargeDatabase(b *testing.B) {
	new(growthtest.Table).Run(b, func(b *testing.B, scale int, record growthtest.Record) {
		c := harness.New(b)
		c.Create("--node-count", "1", "--set", "spec.containerd.installCriCtl=true", "--set", "spec.etcdClusters[0].etcdMembers[0].volumeSize=20",
			"--set", "spec.etcdClusters[0].manager.env[0].name=ETCD_QUOTA_BACKEND_BYTES", "--set", "spec.etcdClusters[0].manager.env[0].value=4294967296")
		c.Keelson("toolbox", "shell", c.ControlPlane()[0], "--", "sh", "-c", fmt.Sprintf(fillEtcd, 200*scale))
		identity, err := age.GenerateHybridIdentity()
		must(b, err)
		c.File("key.txt", identity.String())
		s := stopwatch{b, c.Try, record, map[string]string{"RECIPIENT": identity.Recipient().String(), "COPIES": filepath.Join(c.Dir, "copies")}}
		s.once("etcd backup", "etcd verify", "etcd restore", "etcd restore --yes",
			"etcd backup --to COPIES --recipient RECIPIENT", "etcd verify --from COPIES --identity key.txt")
		must(b, os.RemoveAll(s.words["COPIES"]))
		s.once("etcd defrag --yes")
		c.Logf("%s", c.Keelson("etcd", "backups"))
	})
}
