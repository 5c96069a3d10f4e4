//go:build e2e && linux

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/keelson/keelson/tests/internal/awscontrollers"
	"github.com/keelson/keelson/tests/internal/rehearsal"
	"github.com/keelson/keelson/tests/testenv/platformtest"
)

// TestAWSRehearsal runs the AWS code of all three programs on real machines. The control plane and the worker
// are in two subnets, and kubernetesApiAccess admits only the operator.
func TestAWSRehearsal(t *testing.T) {
	controllers := awscontrollers.Build(t)
	r := rehearsal.Enter(t)
	if r == nil {
		return
	}
	w := newAWSStandIn(t, r)
	defer r.Close()
	w.api.Bucket("state", "eu-west-1")
	c := r.Cluster(platformtest.Charts()...)
	c.Env = append(append(c.Env, w.env...), "KEELSON_STATE_STORE=s3://state/clusters")
	c.Keelson(append([]string{
		"create", "cluster", c.Name, "--zones", "us-east-2a,us-east-2b", "--control-plane-zones", "us-east-2b", "--node-count", "1",
		"--admin-access", rehearsal.OperatorAddress + "/32", "--set", "spec.iam.allowContainerRegistry=true", "--yes",
	}, rehearsal.Flags()...)...)
	c.Logf("created")
	w.sync()
	c.Ready()
	worker, controlPlane := r.Machine(c.Workers()[0]), r.Machine(c.ControlPlane()[0])
	c.Pod("app", worker.Name)
	node := func(field string) string { return c.Kubectl("get", "node", worker.Name, "-o", "jsonpath="+field) }

	t.Run("the cluster is valid", func(t *testing.T) { c.With(t).Keelson("validate", "cluster", "--wait", "90s") })

	t.Run("the public balancer takes no join", func(t *testing.T) { wantNoJoinFromOutside(t, maps.Keys(w.fronts)) })

	t.Run("nodes need no cloud controller", func(t *testing.T) {
		got := node(`{.spec.providerID} {.metadata.labels.topology\.kubernetes\.io/region} {.metadata.labels.topology\.kubernetes\.io/zone} ` +
			`{.metadata.labels.node\.kubernetes\.io/instance-type} {.spec.taints}`)
		if want := "aws:///us-east-2a/" + worker.Name + " us-east-2 us-east-2a t3.medium"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})

	t.Run("a Node keeps the cloud controller's addresses", func(t *testing.T) { w.checkAddresses(t, c, controllers, controlPlane, worker) })

	t.Run("the addons are applied", func(t *testing.T) {
		c := c.With(t)
		c.Kubectl("get", "storageclass", "kops-csi-1-21")
		c.Kubectl("get", "-n", "kube-system", "configmap", "aws-cloud-controller-manager", "aws-ebs-csi-driver")
	})

	t.Run("the kubelet asks the ECR provider", func(t *testing.T) {
		c := c.With(t)
		c.Kubectl("run", "ecr", "--image", "123456789012.dkr.ecr.us-east-2.amazonaws.com/app:1")
		c.Eventually("the kubelet to run the stand-in, whose answer it cannot read", time.Minute, func() error {
			_, err := worker.Exec("journalctl -u kubelet | grep 'credential provider: error reading GVK from response'")
			return err
		})
		c.Kubectl("delete", "pod", "ecr", "--now")
	})

	t.Run("the security groups keep workers from etcd", func(t *testing.T) {
		connect := func(from *rehearsal.Machine, port int) error {
			_, err := from.Exec(fmt.Sprintf("timeout 3 bash -c ': </dev/tcp/%s/%d'", controlPlane.Address, port))
			return err
		}
		if err := connect(worker, 10250); err != nil {
			t.Errorf("the worker reaches nothing on the control plane: %v", err)
		}
		for _, port := range []int{2380, 2381, 4001, 4002} {
			if err := connect(controlPlane, port); err != nil {
				t.Errorf("etcd does not listen: %v", err)
			}
			if connect(worker, port) == nil {
				t.Errorf("the worker reaches port %d", port)
			}
		}
	})

	t.Run("pods do not reach the metadata service", func(t *testing.T) {
		connect := func(address string) error {
			return c.TryKubectl("exec", "app", "--", "timeout", "3", "nc", address, "80", "-e", "true").Err()
		}
		if err := connect("198.18.0.10"); err != nil {
			t.Errorf("the pod reaches nothing outside: %v", err)
		}
		if connect(rehearsal.MetadataAddress) == nil {
			t.Error("it does")
		}
	})

	t.Run("a spot notice drains the node", func(t *testing.T) {
		c := c.With(t)
		service := w.metadata(worker.Name)
		service.Set("events/recommendations/rebalance", "{}")
		c.Eventually("the advice to rebalance to be seen", time.Minute, func() error {
			_, err := worker.Exec("nodeup status | grep rebalance")
			return err
		})
		time.Sleep(3 * time.Second) // Nothing marks that it has been passed over.
		if node("{.spec.unschedulable}") != "" {
			t.Error("the advice to rebalance drains the node, which the spec does not ask for")
		}
		service.Set("spot/instance-action", fmt.Sprintf(`{"action": "terminate", "time": %q}`, time.Now().Add(2*time.Minute).UTC().Format(time.RFC3339)))
		c.Eventually("the node to be cordoned and its pod gone", 2*time.Minute, func() error {
			if pods, cordoned := c.Kubectl("get", "pods", "-o", "name"), node("{.spec.unschedulable}"); pods != "" || cordoned != "true" {
				return fmt.Errorf("pods: %q, cordoned: %q", pods, cordoned)
			}
			return nil
		})
	})

	t.Run("scale-in completes the lifecycle hook", func(t *testing.T) {
		if done := w.api.Completed(); len(done) > 0 {
			t.Errorf("already completed for %v", done)
		}
		w.metadata(worker.Name).Set("autoscaling/target-lifecycle-state", "Terminated")
		c.With(t).Eventually("the action to be completed", time.Minute, func() error {
			if done := w.api.Completed(); !slices.Contains(done, worker.Name) {
				return fmt.Errorf("completed for %v", done)
			}
			return nil
		})
	})

	t.Run("a new control-plane machine takes over etcd's volumes", func(t *testing.T) {
		c := c.With(t)
		c.Kubectl("create", "configmap", "kept")
		awsMust(0, r.Terminate(controlPlane.Name))
		awsMust(w.scaling.TerminateInstanceInAutoScalingGroup(t.Context(),
			&autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &controlPlane.Name, ShouldDecrementDesiredCapacity: aws.Bool(false)}))
		w.sync()
		c.Ready()
		c.Kubectl("get", "configmap", "kept")
	})

	if denied := w.api.Denied(); len(denied) > 0 {
		t.Errorf("the roles' policies refuse calls that machines make:\n%v", denied)
	}
	r.Close()
	c.Keelson("delete", "cluster", "--yes")
	if left := c.Try("get", "clusters").Stdout; strings.Contains(left, c.Name) {
		t.Errorf("the store still has:\n%s", left)
	}
}
