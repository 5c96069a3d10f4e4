package node

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// removeDaemonPods deletes the DaemonSets' pods that deleted Nodes left. No kubelet confirms their end, and Kubernetes collects them
// only after 40 to 60 s. Until then each counts as unavailable, and holds up its DaemonSet's rollout on the live nodes.
// Other pods are left to Kubernetes, which marks them as disrupted for their Jobs' sake.
func (c *Controller) removeDaemonPods(ctx context.Context, nodes []string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, node := range nodes {
		// Version 0 is answered from the API server's index by node.
		pods, err := c.api.Pods("").List(ctx, metav1.ListOptions{ResourceVersion: "0", FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
		if err != nil {
			return fmt.Errorf("list the pods of node %s: %w", node, err)
		}
		for _, pod := range pods.Items {
			if owner := metav1.GetControllerOf(&pod); owner == nil || owner.APIVersion != "apps/v1" || owner.Kind != "DaemonSet" {
				continue
			}
			now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
			if err := c.api.Pods(pod.Namespace).Delete(ctx, pod.Name, now); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				return fmt.Errorf("delete pod %s/%s: %w", pod.Namespace, pod.Name, err)
			}
		}
	}
	return nil
}
