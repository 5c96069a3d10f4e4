package roll

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/drain"
)

// budgetWarnings names the disruption budgets that would refuse an eviction even with all their pods healthy,
// and that hold a pod on a node which the roll drains.
func (w *cluster) budgetWarnings(ctx context.Context, roll *Roll) []string {
	drained := map[string]bool{}
	for _, g := range roll.Groups {
		for _, t := range g.Tasks {
			if drains(t.Action) {
				drained[t.Node] = true
			}
		}
	}
	if len(drained) == 0 {
		return nil
	}
	warnings, err := w.kube.hopelessBudgets(ctx, drained)
	if err != nil {
		warnings = append(warnings, fmt.Sprintf("disruption budgets were not checked: %v", err))
	}
	return warnings
}

func (k *kube) hopelessBudgets(ctx context.Context, drained map[string]bool) ([]string, error) {
	budgets, err := k.client.PolicyV1().PodDisruptionBudgets("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var warnings []string
	for _, b := range budgets.Items {
		if b.Status.ExpectedPods == 0 || b.Status.DesiredHealthy < b.Status.ExpectedPods || b.Spec.Selector == nil {
			continue
		}
		selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
		if err != nil {
			return warnings, err
		}
		pods, err := k.client.CoreV1().Pods(b.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
		if err != nil {
			return warnings, err
		}
		if i := slices.IndexFunc(pods.Items, func(p corev1.Pod) bool { return drained[p.Spec.NodeName] && !drain.Stays(&p) }); i >= 0 {
			warnings = append(warnings, fmt.Sprintf("the disruption budget %s/%s needs %d of its %d pods, so it can never let pod %s leave node %s",
				b.Namespace, b.Name, b.Status.DesiredHealthy, b.Status.ExpectedPods, pods.Items[i].Name, pods.Items[i].Spec.NodeName))
		}
	}
	return warnings, nil
}
