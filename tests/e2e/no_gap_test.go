//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/keelson/keelson/tests/internal/harness"
)

// noGapPod calls the API through its Service, on the control plane and on a worker. Each call is a new connection.
const noGapPod = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: dialer}
spec:
  selector: {matchLabels: {app: dialer}}
  template:
    metadata: {labels: {app: dialer}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      tolerations: [{operator: Exists}]
      containers:
      - name: main
        image: ` + harness.Busybox + `
        command: [sh, -c, 'while sleep 0.25; do nc -w 5 100.64.0.1 443 </dev/null >/dev/null 2>&1 && echo ok || echo failed; done']
`

func noGap(c *harness.Cluster, what string, do func()) {
	c.T.Helper()
	calls := c.Calling(do)
	if c.Logf("%s: %s", what, calls); len(calls.Failures) > 0 {
		c.T.Errorf("%s: %s:\n%s", what, calls, strings.Join(calls.Failures[:min(len(calls.Failures), 10)], "\n"))
	}
}

func noGapSetting(c *harness.Cluster, setting string, code int, says ...string) {
	c.T.Helper()
	c.Keelson("edit", "cluster", "--set", "spec.kubeAPIServer."+setting)
	noGap(c, setting, func() { rollRun(c, code, "reconcile cluster --yes", says...) })
}

func TestNoGapOneMachine(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Create("--node-count", "1", "--kubernetes-version", "1.34.0")
	machine := c.ControlPlane()[0]
	c.Apply(noGapPod)
	c.Kubectl("rollout", "status", "daemonset/dialer")
	c.Kubectl("--namespace", "kube-system", "rollout", "status", "deployment/coredns")
	dialed := func() (ok, failed int) {
		logs := c.Kubectl("logs", "--selector", "app=dialer", "--tail", "-1")
		return strings.Count(logs, "ok"), strings.Count(logs, "failed")
	}
	okBefore, failedBefore := dialed()

	noGapSetting(c, "maxRequestsInflight=500", 0)
	if ok, failed := dialed(); ok < okBefore+20 || failed != failedBefore {
		t.Errorf("pods connected %d times, and failed %d times", ok-okBefore, failed-failedBefore)
	}
	c.Exec(machine, `grep -qas -- --max-requests-inflight=500 /proc/[0-9]*/cmdline
		! test -e /etc/kubernetes/manifests/kube-apiserver-standby.yaml; ! nft list tables | grep standby`)
	if port := c.Kubectl("get", "service", "kubernetes", "-o", "jsonpath={.spec.ports[0].targetPort}"); port != "443" {
		t.Errorf("the Service kubernetes leads to port %s", port)
	}

	c.Logf("a setting that the server cannot start with never stops the old one")
	server := func() string {
		return c.Exec(machine, `grep -las -- '--secure-port=44[3]' /proc/[0-9]*/cmdline || true`)
	}
	before := server()
	noGapSetting(c, "auditPolicyFile=/srv/absent/policy.yaml", 1, "went back", "/srv/absent/policy.yaml")
	if now := server(); now != before || now == "" {
		t.Errorf("the API server was %q, and is %q", before, now)
	}
	rollRun(c, 0, "rollback --yes")

	c.Keelson("edit", "cluster", "--set", "spec.kubernetesVersion=1.34.3")
	noGap(c, "a patch upgrade", func() { rollRun(c, 0, "reconcile cluster --yes --post-drain-delay 1s") })
	noGap(c, "a CA rotation", func() { rollRun(c, 0, "rotate ca --yes --restart-pods") })
	noGap(c, "a replacement", func() { rollRun(c, 0, "delete instance --yes --post-drain-delay 1s "+machine, "replaced by") })
	c.Ready()
}

func TestNoGapThreeMachines(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Create("--control-plane-count", "3", "--node-count", "1")
	c.EtcdWhole(3)
	noGapSetting(c, "maxRequestsInflight=500", 0)
	noGap(c, "replacing each", func() {
		rollRun(c, 0, "rolling-update cluster --yes --force --post-drain-delay 1s --instance-group-roles control-plane")
	})
	c.Ready()
}
