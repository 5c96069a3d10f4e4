package roll

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/keelson/keelson/internal/drain"
)

const (
	needsUpdate = "kops.k8s.io/needs-update"
	// ownMarks lists, on a Node, what the roll changed there: what was so before is someone else's, and stays.
	ownMarks = "keelson.dev/roll"

	apiTimeout = 10 * time.Second
	// evictionPause lies between two requests for a pod that its budget holds.
	evictionPause = time.Second
)

// scheduledForUpdate steers evicted pods away from the nodes that will be drained next.
var scheduledForUpdate = corev1.Taint{Key: "kops.k8s.io/scheduled-for-update", Value: "keelson", Effect: corev1.TaintEffectPreferNoSchedule}

// kube is a roll's dealings with the Kubernetes API.
type kube struct {
	client kubernetes.Interface

	mu       sync.Mutex
	pods     map[string][]corev1.Pod
	refusals map[string]refusal
}

type refusal struct {
	at  time.Time
	why string
}

func (k *kube) observe(ctx context.Context, watched []string) (map[string]Node, map[string]Pods, error) {
	list, err := k.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	nodes := make(map[string]Node, len(list.Items))
	for _, n := range list.Items {
		_, annotated := n.Annotations[needsUpdate]
		_, cordoned := n.Annotations[ownMarks]
		nodes[n.Name] = Node{
			NeedsUpdate: annotated,
			Mark:        Mark{Tainted: slices.ContainsFunc(n.Spec.Taints, isOurs), Cordoned: cordoned},
			Ready: slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
				return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
			}),
		}
	}
	k.pods = map[string][]corev1.Pod{}
	summaries := map[string]Pods{}
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	for _, name := range watched {
		calls.Go(func() error {
			pods, err := drain.Pods(ctx, k.client.CoreV1(), name)
			k.mu.Lock()
			defer k.mu.Unlock()
			k.pods[name], summaries[name] = pods, summarize(pods, nodes[name].Ready, k.refusals[name].why)
			return err
		})
	}
	if err := calls.Wait(); err != nil {
		return nil, nil, err
	}
	return nodes, summaries, nil
}

func summarize(pods []corev1.Pod, nodeReady bool, refusal string) Pods {
	s := Pods{Refusal: refusal}
	for _, pod := range pods {
		name := pod.Namespace + "/" + pod.Name
		// An evicted pod of a dead node is never confirmed gone; its grace period is all that can be given.
		abandoned := !nodeReady && pod.DeletionTimestamp != nil && pod.DeletionTimestamp.Time.Before(time.Now())
		if !drain.Stays(&pod) && !abandoned {
			s.Leaving = append(s.Leaving, name)
		}
		if pod.DeletionTimestamp != nil || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}) {
			continue
		}
		critical := drain.Stays(&pod) && strings.HasPrefix(pod.Spec.PriorityClassName, "system-")
		if critical {
			s.Critical = append(s.Critical, name)
		}
		// A pod that has only just come says nothing about the change.
		if critical || pod.Status.Phase == corev1.PodRunning {
			s.Unready = append(s.Unready, name)
		}
	}
	return s
}

func isOurs(t corev1.Taint) bool {
	return t.MatchTaint(&scheduledForUpdate) && t.Value == scheduledForUpdate.Value
}

func (k *kube) do(ctx context.Context, e Effects) error {
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	for name, mark := range e.Marks {
		calls.Go(func() error { return k.mark(ctx, name, mark) })
	}
	last := k.refusals
	k.refusals = map[string]refusal{}
	for _, name := range e.Evict {
		calls.Go(func() error {
			r := last[name]
			if r.why == "" || time.Since(r.at) >= evictionPause {
				r = refusal{at: time.Now()}
				if err := drain.Evict(ctx, k.client.CoreV1(), k.pods[name]); err != nil {
					r.why = strings.ReplaceAll(err.Error(), "\n", "; ")
				}
			}
			k.mu.Lock()
			defer k.mu.Unlock()
			k.refusals[name] = r
			return nil
		})
	}
	return calls.Wait()
}

func (k *kube) mark(ctx context.Context, name string, mark Mark) error {
	nodes := k.client.CoreV1().Nodes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		setMark(node, mark)
		_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
		return err
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("mark node %s: %w", name, err)
	}
	return nil
}

// setMark changes a Node and records that it did in one write, so that the record cannot be lost.
func setMark(node *corev1.Node, mark Mark) {
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isOurs)
	if mark.Tainted && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&scheduledForUpdate) }) {
		node.Spec.Taints = append(node.Spec.Taints, scheduledForUpdate)
	}
	own, cordoned := node.Annotations[ownMarks]
	switch {
	case mark.Cordoned && !cordoned:
		var changed []string
		if !node.Spec.Unschedulable {
			node.Spec.Unschedulable, changed = true, append(changed, "cordon")
		}
		if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; !excluded {
			metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, "")
			changed = append(changed, "label")
		}
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, ownMarks, strings.Join(changed, ","))
	case !mark.Cordoned && cordoned:
		node.Spec.Unschedulable = node.Spec.Unschedulable && !strings.Contains(own, "cordon")
		if strings.Contains(own, "label") {
			delete(node.Labels, corev1.LabelNodeExcludeBalancers)
		}
		delete(node.Annotations, ownMarks)
	}
}
