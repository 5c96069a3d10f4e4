//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/node/reserved"
	"github.com/keelson/keelson/tests/internal/harness"
)

// TestNothingOldIsShownAsThePresent looks at a cluster in the moments after something has happened to it.
func TestNothingOldIsShownAsThePresent(t *testing.T) {
	t.Parallel()
	c, workers := joinCluster(t, "1")
	worker, control := workers[0], c.ControlPlane()[0]
	c.Keelson("etcd", "backup")
	run := func(name string, test func(*harness.Cluster)) {
		t.Run(name, func(t *testing.T) { test(c.With(t)) })
	}
	run("a drop-in", func(c *harness.Cluster) { staleDropIn(c, worker) })
	run("an interrupted drain", func(c *harness.Cluster) { staleDrain(c, worker) })
	run("a power cut", func(c *harness.Cluster) { stalePowerCut(c, control) })
	run("corrupt data", func(c *harness.Cluster) { staleCorruptEtcd(c, control) })
	run("an API server that crashes", staleCrash)
}

func expectAll(c *harness.Cluster, got string, wants ...string) {
	c.T.Helper()
	for _, want := range wants {
		if err := expectText(got, want); err != nil {
			c.T.Error(err)
		}
	}
}

// healsWithout follows validation until the cluster is valid. No failure may be dated from before a moment,
// or have one of these causes.
func healsWithout(c *harness.Cluster, moment time.Time, causes string) {
	c.T.Helper()
	seen := map[string]bool{}
	c.Eventually("the cluster is valid", harness.Timeout, func() error {
		var d struct {
			Failures []struct {
				Cause, Message string
				Since          time.Time
			}
		}
		r := c.Try("validate", "cluster", "-o", "json")
		if err := json.Unmarshal([]byte(r.Stdout), &d); err != nil {
			return errors.Join(err, r.Err())
		}
		for _, f := range d.Failures {
			if line := f.Cause + ": " + f.Message; !seen[line] {
				seen[line] = true
				c.Logf("%s, since %s", line, f.Since.Format(time.TimeOnly))
				if strings.Contains(causes, f.Cause) || !f.Since.IsZero() && f.Since.Before(moment.Add(-time.Second)) {
					c.T.Errorf("validation says %+v", f)
				}
			}
		}
		return r.Err()
	})
}

func staleDropIn(c *harness.Cluster, worker harness.Instance) {
	const dir, reload = "/etc/systemd/system/kubelet.service.d", "; systemctl daemon-reload; systemctl restart --no-block kubelet"
	defer diagnoseHeals(c)
	c.Exec(worker.ID, "mkdir -p "+dir+`; printf '[Service]\nExecStart=\nExecStart=/usr/local/bin/kubelet --no-such-flag\n' >`+dir+"/mine.conf"+reload)
	defer c.Exec(worker.ID, "rm "+dir+"/mine.conf"+reload)
	if f := diagnoseNames(c, dir+"/mine.conf", "KubeletFailed").Failures[0]; strings.Contains(f.Hint, "spec") {
		c.T.Errorf("the hint guesses at the spec: %+v", f)
	}
	expectAll(c, c.Exec(worker.ID, "nodeup plan 2>&1"), dir+"/mine.conf")
	expectAll(c, c.Exec(worker.ID, "nodeup dump | tar -tz"), dir+"/mine.conf")
}

// staleDrain kills a command whose drain a disruption budget holds up.
func staleDrain(c *harness.Cluster, worker harness.Instance) {
	c.Pod("kept", worker.Node)
	defer inCluster(c, "budget", "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: kept}, spec: {minAvailable: 1, selector: {matchLabels: {app: kept}}}}")()
	ctx, kill := context.WithCancel(c.T.Context())
	defer kill()
	cmd := c.Command(ctx, "delete", "instance", worker.ID, "--surge=false", "--yes")
	if err := cmd.Start(); err != nil {
		c.T.Fatal(err)
	}
	c.Eventually("the node is cordoned", harness.Timeout/4, func() error { return expectText(c.Kubectl("get", "node", worker.Node), "SchedulingDisabled") })
	kill()
	_ = cmd.Wait() // It was killed.
	r := c.Try("validate", "cluster")
	c.Logf("\n%s", r.Stdout)
	expectAll(c, r.Stdout, "NodeCordoned: node "+worker.Node, "--abort", "RollUnfinished", "is not ready")
	r = c.Try("get", "instances")
	expectAll(c, r.Stdout+r.Stderr, "NodeCordoned", "was interrupted")
	c.Keelson("rolling-update", "cluster", "--abort", "--yes")
	c.Kubectl("delete", "pod", "kept")
	diagnoseHeals(c)
}

func stalePowerCut(c *harness.Cluster, control string) {
	r := c.Try("delete", "instance", control)
	expectAll(c, r.Stdout+r.Stderr, "the only control-plane machine")
	cut := time.Now()
	c.Local("kill", control)
	r = c.Try("etcd", "status")
	c.Logf("\n%s%s", r.Stdout, r.Stderr)
	if expectAll(c, r.Stdout, " unknown ", "its quorum is unknown"); r.Code != 1 || strings.Contains(r.Stdout, "has a quorum") {
		c.T.Errorf("etcd status: %+v", r)
	}
	c.Local("start", control)
	healsWithout(c, cut, "AgentSilent BootFailed APIBlocked ProtokubeUnreachable")
}

// staleCorruptEtcd runs the very command that the hint gives.
func staleCorruptEtcd(c *harness.Cluster, control string) {
	start := time.Now()
	c.Exec(control, `systemctl kill -s STOP etcd-main; for db in /var/lib/etcd/main/g*/data/member/snap/db; do
		dd if=/dev/urandom of=$db bs=4096 count=64 conv=notrunc; done; systemctl kill -s KILL etcd-main`)
	f := diagnoseNames(c, "cannot read its data", "EtcdDataCorrupt").Failures[0]
	c.Logf("NAMED EtcdDataCorrupt after %.1fs: %+v", time.Since(start).Seconds(), f)
	_, command, _ := strings.Cut(f.Hint, "`keelson ")
	command, _, _ = strings.Cut(command, "`")
	expectAll(c, command, "etcd restore")
	c.Keelson(strings.Fields(command)...)
	healsWithout(c, start, "PodNotReady AgentSilent APIBlocked")
}

// staleCrash rolls a setting that no check can refuse, and with which the API server exits.
// The standby's port is taken, and the server first waits on a pipe, so the API is down while the roll tells its progress.
func staleCrash(c *harness.Cluster) {
	c.Exec(c.ControlPlane()[0], fmt.Sprintf(`systemd-run python3 -m http.server --directory /absent %[1]d
		until ss -Hltn sport = %[1]d | grep -q .; do sleep 0.1; done
		mkdir /srv/slow && mkfifo /srv/slow/empty.yaml
		systemd-run sh -c 'exec 3>/srv/slow/empty.yaml; sleep 15; rm /srv/slow/empty.yaml'`, reserved.StandbyPort))
	c.Keelson("edit", "cluster", "--set", "spec.kubeAPIServer.extraArgs.admission-control-config-file=/srv/slow/empty.yaml")
	start := time.Now()
	r := c.Try("reconcile", "cluster", "--yes")
	c.Logf("after %.0fs:\n%s%s", time.Since(start).Seconds(), r.Stderr, r.Stdout)
	if expectAll(c, r.Stderr, "healthy on revision 2: waiting for", "went back to revision", "failed to apply admission"); r.Code != 1 {
		c.T.Errorf("exit code %d", r.Code)
	}
}
