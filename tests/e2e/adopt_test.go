//go:build e2e && linux

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/tests/internal/harness"
	"github.com/keelson/keelson/tests/testenv/kopstest"
)

func isKopsControlPlane(m kopstest.Machine) bool { return m.Kops && m.ControlPlane }
func isKeelsons(m kopstest.Machine) bool         { return !m.Kops }

// adoption is a kOps cluster with a client that writes, and a pod that has a token from before.
type adoption struct {
	*kopsCluster
	writer        *harness.Writer
	worker, token string
	// containers are the worker's, by ID.
	containers string
}

func startAdoption(k *kopsCluster) *adoption {
	k.awaitNodes()
	k.applyAddons()
	a := &adoption{kopsCluster: k, worker: k.machines(func(m kopstest.Machine) bool { return !m.ControlPlane })[0].ID}
	k.Eventually("the default service account", harness.Timeout, func() error { return k.TryKubectl("get", "serviceaccount", "default").Err() })
	k.Pod("app", a.worker)
	k.Kubectl("create", "secret", "generic", "old", "--from-literal", "key=value")
	a.token, a.containers, a.writer = k.Kubectl("exec", "app", "--", "cat", "/var/run/secrets/kubernetes.io/serviceaccount/token"), a.appContainers(), k.Writer()
	k.backUp()
	k.T.Log(k.Keelson("adopt", "cluster"))
	return a
}

func (a *adoption) appContainers() string {
	return a.Kubectl("get", "pod", "app", "-o", "jsonpath={.metadata.uid} {.status.containerStatuses[*].containerID} {.status.containerStatuses[*].restartCount}")
}

// wantAllKept checks the writes, the old kubeconfig, the old Secret, the pod, and its token by way of the Service.
func (a *adoption) wantAllKept() {
	a.T.Helper()
	a.writer.Verify()
	a.Eventually("the pod's old token is taken", 2*time.Minute, func() error {
		// The pod has no TLS client, so the host's runs in its network.
		_, err := a.aws.Machine(a.worker).Exec(fmt.Sprintf(`nsenter --net --target "$(grep -lx httpd /proc/[0-9]*/comm | cut -d/ -f3 | head -1)" `+
			`curl -fsS -m 5 --cacert /var/lib/kubelet/pods/*/volumes/*projected/kube-api-access-*/ca.crt -H 'Authorization: Bearer %s' https://100.64.0.1/api`, a.token))
		return err
	})
	if got := a.Kubectl("get", "secret", "old", "-o", "jsonpath={.data.key}"); got != "dmFsdWU=" {
		a.T.Errorf("the Secret holds %q", got)
	}
	if now := a.appContainers(); now != a.containers {
		a.T.Errorf("the pod had %s, and has %s", a.containers, now)
	}
}

// runUntil runs `keelson adopt`, and kills it as it announces a step that kill picks. It reports whether the command came to its end.
func (a *adoption) runUntil(kill func(step string) bool, args ...string) (ended bool) {
	a.T.Helper()
	ctx, cancel := context.WithCancel(a.T.Context())
	defer cancel()
	cmd := a.Command(ctx, append(append([]string{"adopt"}, args...), "--yes", "--timeout", "5m")...)
	stderr := awsMust(cmd.StderrPipe())
	awsMust(0, cmd.Start())
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if !regexp.MustCompile(`^(created|updated|deleted) `).MatchString(lines.Text()) {
			a.Logf("%s", lines.Text())
		}
		if step, ok := strings.CutPrefix(lines.Text(), "step: "); ok && kill(step) {
			a.Logf("killed")
			cancel()
			break
		}
	}
	err := cmd.Wait()
	if err != nil && ctx.Err() == nil {
		a.T.Fatalf("adopt %s: %v", args, err)
	}
	return err == nil
}

func (a *adoption) run(args ...string) { a.runUntil(func(string) bool { return false }, args...) }

// runKilled kills the command at each step that is new, and runs it again.
func (a *adoption) runKilled(args ...string) {
	seen := map[string]bool{}
	for !a.runUntil(func(step string) bool {
		defer func() { seen[step] = true }()
		return !seen[step]
	}, args...) {
		continue
	}
	a.Logf("adopt %s was killed at %d steps", args, len(seen))
}

// wantKops checks that the cluster is wholly kOps' again.
func (a *adoption) wantKops() {
	a.T.Helper()
	if plan := a.kops.Plan(a.aws.t, a.Name); plan != "" {
		a.T.Fatalf("after the abort kOps plans:\n%s", plan)
	}
	if ours := a.machines(isKeelsons); len(ours) > 0 {
		a.T.Fatalf("%+v are Keelson's", ours)
	}
	for _, e := range awsMust(a.folder.List(a.T.Context(), "")) {
		if !regexp.MustCompile(`^(config|cluster-completed.spec|kops-version.txt|(addons|backups/etcd|clusteraddons|igconfig|instancegroup|manifests|pki|secrets)/.*)$`).MatchString(e.Key) {
			a.T.Errorf("the store still has %s", e.Key)
		}
	}
	a.awaitNodes()
	a.wantAllKept()
}

// TestAdoptOneMachine goes back to kOps from every stage, and then all the way, killed at every step.
func TestAdoptOneMachine(t *testing.T) {
	k := enterKops(t, "--zones", "us-east-2a", "--node-count", "2")
	if k == nil {
		return
	}
	defer k.stop()
	a := startAdoption(k)
	for _, stage := range []string{"import", "set kOps' spec aside", "add what", "kube-proxy off", "drain", "launch the template", "is gone"} {
		if a.runUntil(func(step string) bool { return strings.Contains(step, stage) }, "cluster") {
			t.Fatalf("no step says %q", stage)
		}
		a.run("cluster", "--abort")
		a.wantKops()
	}
	a.run("cluster")
	a.wantAllKept()
	a.runKilled("cluster", "--abort")
	a.wantKops()

	a.backUp()
	a.runKilled("cluster")
	a.wantAllKept()
	a.wantHalfOfEach()
	for _, command := range []string{"update cluster", "rolling-update cluster --force", "delete cluster", "rotate ca", "adopt nodes", "adopt cluster --finish"} {
		if r := a.Try(append(strings.Fields(command), "--yes")...); r.Code == 0 || !strings.Contains(r.Stderr, "adopt") {
			t.Errorf("before the commit, %s gives %+v", command, r)
		}
	}
	a.runKilled("cluster", "--commit")
	a.wantAllKept()
	a.wantHalfOfEach()
	if a.Try("adopt", "cluster", "--abort", "--yes").Code == 0 {
		t.Fatal("it is aborted after the commit")
	}

	a.runKilled("nodes", a.worker)
	a.succeed("rolling-update", "cluster", "--yes", "--validate-count", "1")
	if theirs := a.machines(func(m kopstest.Machine) bool { return m.Kops }); len(theirs) > 0 {
		t.Fatalf("the roll has left %+v", theirs)
	}
	a.wantAllKept()
	a.run("addon", "coredns")
	a.Eventually("the pod resolves a Service", time.Minute, func() error {
		return a.TryKubectl("exec", "app", "--", "timeout", "3", "nslookup", "kubernetes.default.svc.cluster.local").Err()
	})
	a.runKilled("cluster", "--finish")
	a.wantAllKept()

	// A new machine finds etcd's data where the commit has put it.
	old := a.ControlPlane()[0]
	if a.succeed("delete", "instance", old, "--yes"); a.ControlPlane()[0] == old {
		t.Error("the control-plane machine was not replaced")
	}
	a.wantAllKept()
	a.wantOrdinary()
}

// succeed lets the scenario go on after a failure.
func (a *adoption) succeed(args ...string) {
	a.T.Helper()
	if err := a.Try(args...).Err(); err != nil {
		a.T.Errorf("keelson %s: %v", args, err)
	}
}

func (a *adoption) wantHalfOfEach() {
	a.T.Helper()
	a.succeed("validate", "cluster", "--wait", "2m")
	if instances := a.Instances(); !slices.ContainsFunc(instances, func(i harness.Instance) bool { return i.ID == a.worker && i.Phase == "kOps" }) {
		a.T.Errorf("kOps' worker is not shown as such: %+v", instances)
	}
}

func (a *adoption) wantOrdinary() {
	a.T.Helper()
	a.succeed("validate", "cluster", "--wait", "2m")
	a.succeed("update", "cluster", "--detailed-exitcode")
	a.succeed("etcd", "backup")
	if denied := a.aws.api.Denied(); len(denied) > 0 {
		a.T.Errorf("the roles' policies refuse calls that machines make:\n%v", slices.Compact(denied))
	}
}

// TestAdoptThreeMachines goes back from a control plane that is half of each, and then on to the commit. The API stays up.
func TestAdoptThreeMachines(t *testing.T) {
	k := enterKops(t, "--zones", "us-east-2a,us-east-2b,us-east-2c", "--control-plane-count", "3")
	if k == nil {
		return
	}
	defer k.stop()
	a := startAdoption(k)
	longestGap := a.watchAPI()
	replaced := 0
	a.runUntil(func(step string) bool {
		if strings.HasPrefix(step, "replace ") {
			replaced++
		}
		return replaced == 3
	}, "cluster")
	if ours, theirs := a.machines(isKeelsons), a.machines(isKopsControlPlane); len(ours) != 2 || len(theirs) != 1 {
		t.Fatalf("Keelson has %+v, and kOps %+v", ours, theirs)
	}
	a.wantAllKept()
	a.run("cluster", "--abort")
	a.wantKops()

	a.backUp()
	a.run("cluster")
	a.run("cluster", "--commit")
	a.wantAllKept()
	a.wantOrdinary()
	// A client that was talking to a machine as it went waits out its own timeout once.
	gap := longestGap()
	if a.Logf("the longest time between two answers of the API was %s", gap); gap > 30*time.Second {
		t.Error("the API was away")
	}
}

// watchAPI reads through etcd twice a second. The result stops that, and returns the longest time between two answers.
func (a *adoption) watchAPI() (longestGap func() time.Duration) {
	ctx, stop := context.WithCancel(a.T.Context())
	var longest time.Duration
	var running sync.WaitGroup
	client := a.Kube().CoreV1().Namespaces()
	running.Go(func() {
		for last := time.Now(); ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
			if _, err := client.Get(ctx, "default", metav1.GetOptions{}); err == nil {
				longest, last = max(longest, time.Since(last)), time.Now()
			}
		}
	})
	return func() time.Duration {
		stop()
		running.Wait()
		return longest
	}
}
