package node

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson/keelson/internal/report"
	"github.com/keelson/keelson/protokube/internal/wake"
)

// heedNotices drains each machine that the cloud is about to take, until it is empty or gone.
func (c *Controller) heedNotices(ctx context.Context, agents []report.Agent) {
	noticed := map[string]bool{}
	for _, a := range agents {
		if a.Report.Notice == nil {
			continue
		}
		noticed[a.ID] = true
		if c.draining[a.ID] == nil {
			ctx, cancel := context.WithCancel(ctx)
			c.draining[a.ID] = cancel
			go c.drain(ctx, a)
		}
	}
	for id, cancel := range c.draining {
		if !noticed[id] {
			cancel()
			delete(c.draining, id)
		}
	}
}

func (c *Controller) drain(ctx context.Context, a report.Agent) {
	c.opts.Log.Info("draining on the cloud's notice", "node", a.Node, "notice", a.Report.Notice.Kind)
	resource := "drain of " + a.Node
	defer c.opts.Problems.Set(resource, "", nil)
	for {
		left, err := c.evict(ctx, a.Node)
		if (left == 0 && err == nil) || apierrors.IsNotFound(err) {
			c.opts.Log.Info("drained", "node", a.Node)
			return
		}
		c.opts.Problems.Set(resource, report.ProtokubeFailed, err)
		if !wake.Sleep(ctx, time.Second, nil) {
			return
		}
	}
}

// evict cordons a Node and asks each of its pods to go, within their budgets. It returns how many were still there.
func (c *Controller) evict(ctx context.Context, name string) (left int, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err = c.api.Nodes().Patch(ctx, name, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	if err != nil {
		return 0, fmt.Errorf("cordon node %s: %w", name, err)
	}
	pods, err := c.api.Pods("").List(ctx, metav1.ListOptions{
		FieldSelector: "spec.nodeName=" + name + ",status.phase!=Succeeded,status.phase!=Failed",
	})
	if err != nil {
		return 0, fmt.Errorf("list the pods of node %s: %w", name, err)
	}
	for _, pod := range pods.Items {
		owner := metav1.GetControllerOf(&pod)
		if pod.DeletionTimestamp != nil || pod.Annotations[corev1.MirrorPodAnnotationKey] != "" || (owner != nil && owner.Kind == "DaemonSet") {
			continue
		}
		left++
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
		// Without retries: one pod's budget must not hold up the others while the machine's time runs out.
		result := c.api.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
			SubResource("eviction").MaxRetries(0).Body(eviction).Do(ctx)
		if refused := result.Error(); refused != nil && !apierrors.IsNotFound(refused) {
			err = fmt.Errorf("evict pod %s/%s: %w", pod.Namespace, pod.Name, refused)
		}
	}
	return left, err
}
