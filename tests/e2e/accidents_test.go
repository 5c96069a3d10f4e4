//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/tests/internal/harness"
)

// TestAccidentsInTheStore damages objects together with the store's own copies, so that only the control plane knows better.
func TestAccidentsInTheStore(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Create("--node-count", "1")
	c.Kubectl("create", "secret", "generic", "kept", "--from-literal", "WORD=swordfish")
	c.Keelson("validate", "cluster", "--wait", harness.Timeout.String())
	machines := rollMachines(c)
	older := c.Stored("assignments.json", "copies/assignments.json")
	c.Keelson("edit", "cluster", "--set", "spec.kubelet.maxPods=77")
	c.Keelson("reconcile", "cluster", "--yes")
	stays := func() {
		t.Helper()
		// That nothing happens can only be seen by waiting, and protokube reads the store every second after a command.
		time.Sleep(10 * time.Second)
		for _, id := range machines {
			if status, err := c.TryNodeupStatus(id); err != nil || status.Target != 2 || status.Applied != 2 {
				t.Fatalf("%s has moved: %+v, %v", id, status, err)
			}
		}
	}

	c.Logf("older assignments move nothing, and come back from the control plane")
	for key, data := range older {
		c.PutStored(key, data)
	}
	stays()
	c.Refuses("assignments.json", "update cluster --yes", "rolling-update cluster --yes", "delete cluster --yes", "validate cluster", "toolbox repair-store --yes")
	plan := c.Try("toolbox", "repair-store")
	trust := regexp.MustCompile(`--trust (\w+)`).FindStringSubmatch(plan.Stderr)
	if trust == nil || !strings.Contains(plan.Stdout, "UNVERIFIED") {
		t.Fatalf("the plan asks for no trust: %+v", plan)
	}
	c.Keelson("toolbox", "repair-store", "--yes", "--trust", trust[1])
	c.Keelson("reconcile", "cluster", "--detailed-exitcode")

	c.Logf("a lost encryption key is not made anew, and comes back too")
	c.PutStored("secrets.json", nil)
	c.PutStored("copies/secrets.json", nil)
	docker := c.File("docker.json", `{"auths": {"registry.example.com": {"auth": "dXNlcjpwYXNz"}}}`)
	c.Refuses("secrets.json", "create secret dockerconfig -f "+docker, "update cluster --yes", "delete cluster --yes", "validate cluster")
	stays()
	c.Keelson("toolbox", "repair-store", "--yes")
	c.Keelson("reconcile", "cluster", "--detailed-exitcode")

	c.Logf("a new control-plane machine reads the old Secret with the repaired store")
	rollRun(c, 0, "delete instance "+c.ControlPlane()[0]+" --yes --post-drain-delay 1s")
	c.Eventually("the Secret is read", harness.Timeout, func() error {
		if r := c.TryKubectl("get", "secret", "kept", "-o", "go-template={{.data.WORD | base64decode}}"); r.Stdout != "swordfish" {
			return fmt.Errorf("got %+v", r)
		}
		return nil
	})
	c.Keelson("validate", "cluster", "--wait", harness.Timeout.String())
}
