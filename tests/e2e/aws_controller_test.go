//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/keelson/keelson/tests/internal/awscontrollers"
	"github.com/keelson/keelson/tests/internal/harness"
	"github.com/keelson/keelson/tests/internal/rehearsal"
)

// checkAddresses runs the real cloud controller with a control-plane machine's role, against a real kubelet.
func (w *awsStandIn) checkAddresses(t *testing.T, c *harness.Cluster, programs string, controlPlane, worker *rehearsal.Machine) {
	c = c.With(t)
	node := func(field string) string { return c.Kubectl("get", "node", worker.Name, "-o", "jsonpath="+field) }
	record := w.metadata(worker.Name).Machine
	hasAddresses := func() error {
		got := node(`{.status.addresses[?(@.type=="InternalIP")].address} {.status.addresses[?(@.type=="ExternalIP")].address}`)
		if want := record.Address + " " + record.Public; got != want {
			return fmt.Errorf("the Node has %q, want %q", got, want)
		}
		return nil
	}
	stop := awscontrollers.Setting{
		Programs: programs, Kubeconfig: c.Kubeconfig(), Endpoint: "http://198.18.0.10", Metadata: w.Serve("198.18.0.11:80", w.metadata(controlPlane.Name)),
	}.Start(t, awscontrollers.CloudController, c.Kubectl("get", "-n", "kube-system", "configmap", awscontrollers.CloudController, "-o", "jsonpath={.data.values}"))
	c.Eventually("the controller to give the Node its addresses", 2*time.Minute, hasAddresses)

	// With the controller gone, nothing would put back what the kubelet takes away.
	stop()
	const heartbeat = `{.status.conditions[?(@.type=="Ready")].lastHeartbeatTime}`
	before := node(heartbeat)
	awsMust(worker.Exec("systemctl restart kubelet"))
	c.Eventually("the kubelet to report", time.Minute, func() error {
		if node(heartbeat) == before {
			return errors.New("it has not")
		}
		return nil
	})
	if err := hasAddresses(); err != nil {
		t.Error(err)
	}
}
