//go:build e2e

package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/tests/internal/harness"
)

// The damage is spread over many files and units, since nodeup slows down on one that keeps being changed.
const (
	nodeupFiles = 50
	nodeupUnits = 20
)

// nodeupFileRepairs prints the milliseconds from each edit until the old content is back.
const nodeupFileRepairs = `python3 - <<'END'
import glob, time
for path in glob.glob('/srv/kubernetes/assets/file-*') * 6:
    began = time.monotonic()
    with open(path, 'a') as f: f.write('drift')
    while open(path).read() != 'declared': time.sleep(0.0005)
    print((time.monotonic() - began) * 1000)
    time.sleep(0.02)
END`

// nodeupUnitRepairs prints the milliseconds from asking for each stop to the next start.
// systemd may unload a stopped unit, and with it the time of the stop itself.
const nodeupUnitRepairs = `python3 - <<'END'
import glob, os, subprocess, time
for unit in [os.path.basename(path) for path in glob.glob('/usr/local/lib/systemd/system/idle-*')] * 5:
    began = time.monotonic()
    subprocess.check_call(['systemctl', 'stop', unit])
    while subprocess.call(['systemctl', '-q', 'is-active', unit]): time.sleep(0.05)
    print(int(subprocess.check_output(['systemctl', 'show', '-P', 'InactiveExitTimestampMonotonic', unit])) / 1000 - began * 1000)
END`

// nodeupFirstBoot leaves a worker only its key, its assets and its images, and starts it as user-data does.
// It prints the milliseconds until the kubelet is started, and those of them that were containerd's own start.
const nodeupFirstBoot = `systemctl stop nodeup kubelet containerd
cd /var/lib/keelson/nodeup
python3 -c "
import json, os
for entry in json.load(open('ledger.json'))['entries'].values():
    for path in entry.get('paths', []):
        if not os.path.isdir(path) and not path.endswith('join.key'): os.remove(path)"
rm ledger.json state.json routes.json /run/keelson/timeline.json
nft delete table ip keelson; ip link del keelson-vxlan; sed -i /keelson/d /etc/hosts
systemctl daemon-reload
began=$(python3 -c 'import time; print(time.monotonic_ns() // 1000)')
/var/lib/keelson/seed/nodeup install
until [ -e /run/keelson/timeline.json ]; do sleep 0.2; done
at() { systemctl show -P $1TimestampMonotonic $2; }
echo $((($(at InactiveExit kubelet) - began) / 1000)) $((($(at ActiveEnter containerd) - $(at InactiveExit containerd)) / 1000))`

// BenchmarkNodeup measures the agent on a real worker.
func BenchmarkNodeup(b *testing.B) {
	c := harness.New(b)
	c.Create("--node-count", "1")
	worker := c.Workers()[0]
	run := func(name string, measure func(*testing.B, *harness.Cluster)) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				measure(b, c.With(b))
			}
		})
	}
	run("Idle", func(b *testing.B, c *harness.Cluster) {
		const cpu = `cat /proc/$(systemctl show -P MainPID nodeup)/task/*/schedstat | cut -d' ' -f1`
		time.Sleep(15 * time.Second) // The boot's checks come to rest.
		before, began := nodeupNumbers(c, worker, cpu), time.Now()
		time.Sleep(time.Minute)
		var spent float64
		for i, after := range nodeupNumbers(c, worker, cpu) {
			if spent += after; i < len(before) {
				spent -= before[i]
			}
		}
		nodeupTarget(b, "%core", 100*spent/float64(time.Since(began)), 0.2)
		nodeupTarget(b, "MiB-resident", c.NodeupMetrics(worker)["process_resident_memory_bytes"]/(1<<20), 40)
	})
	run("Pass", func(b *testing.B, c *harness.Cluster) {
		var passes []float64
		for range 21 {
			c.Exec(worker, "nodeup resume; sleep 0.5") // It looks at everything.
			passes = append(passes, 1000*c.NodeupMetrics(worker)["nodeup_last_pass_seconds"])
		}
		nodeupTarget(b, "ms/pass-median", nodeupPercentile(passes, 50), 20)
	})
	run("Boot", func(b *testing.B, c *harness.Cluster) {
		var shares []float64
		for range 5 {
			times := nodeupNumbers(c, worker, nodeupFirstBoot)
			shares = append(shares, times[0]-times[1])
		}
		nodeupTarget(b, "ms/own-share-median", nodeupPercentile(shares, 50), 1000)
	})

	edit := []string{"edit", "instancegroup", c.Instances()[1].Group}
	for i := range nodeupFiles {
		edit = append(edit, "--set", fmt.Sprintf(`spec.fileAssets={"name": "file-%d", "content": "declared"}`, i))
	}
	for i := range nodeupUnits {
		edit = append(edit, "--set", fmt.Sprintf(`spec.hooks={"name": "idle-%d", "manifest": "Restart=always\nExecStart=/bin/sleep infinity"}`, i))
	}
	c.Keelson(edit...)
	c.Keelson("reconcile", "cluster", "--yes")
	run("FileRepair", func(b *testing.B, c *harness.Cluster) {
		nodeupTarget(b, "ms/file-p99", nodeupPercentile(nodeupNumbers(c, worker, nodeupFileRepairs), 99), 100)
	})
	run("UnitRepair", func(b *testing.B, c *harness.Cluster) {
		nodeupTarget(b, "ms/unit-p99", nodeupPercentile(nodeupNumbers(c, worker, nodeupUnitRepairs), 99), 1000)
	})
}

func nodeupNumbers(c *harness.Cluster, machine, script string) (numbers []float64) {
	for word := range strings.FieldsSeq(c.Exec(machine, script)) {
		number, err := strconv.ParseFloat(word, 64)
		if err != nil {
			c.T.Fatal(err)
		}
		numbers = append(numbers, number)
	}
	if numbers == nil {
		c.T.Fatalf("nothing was measured by: %s", script)
	}
	return numbers
}

func nodeupPercentile(samples []float64, percent int) float64 {
	return slices.Sorted(slices.Values(samples))[(len(samples)*percent+99)/100-1]
}

func nodeupTarget(b *testing.B, name string, value, target float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(value, name)
	if value <= 0 || value > target {
		b.Errorf("%s is %.3g, and the target is at most %g", name, value, target)
	}
}
