// Package kube is a roll's use of the Kubernetes API: it reads Nodes and pods, cordons and taints, and evicts.
package kube

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/controlplane/internal/operation/roll/snapshot"
	"github.com/keelson/keelson/internal/node/drain"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

const (
	// parallelCalls bounds the calls in flight.
	parallelCalls = 16
	apiTimeout    = 10 * time.Second
	// evictionPause lies between two requests for a pod that its budget holds.
	evictionPause = time.Second
)

// Client serves one run. Its methods must not be called at the same time.
type Client struct {
	client  kubernetes.Interface
	proxies proxies

	mu       sync.Mutex
	pods     map[string][]corev1.Pod
	refusals map[string]refusal
	cordons  map[string]*drain.Cordon
}

type refusal struct {
	at  time.Time
	why string
}

// New connects to nothing yet.
func New(config *rest.Config) (*Client, error) {
	config.Timeout, config.ContentType = apiTimeout, "application/vnd.kubernetes.protobuf"
	client, err := kubernetes.NewForConfig(config)
	return &Client{client: client}, err
}

// Observe returns all Nodes, and the pods of the watched ones.
func (k *Client) Observe(ctx context.Context, watched []string) (map[string]snapshot.Node, map[string]snapshot.Pods, error) {
	// client-go would retry an API that is down for all of apiTimeout, while the roll shows an old report.
	var list corev1.NodeList
	if err := k.client.CoreV1().RESTClient().Get().Resource("nodes").MaxRetries(0).Do(ctx).Into(&list); err != nil {
		return nil, nil, err
	}
	nodes := make(map[string]snapshot.Node, len(list.Items))
	for _, n := range list.Items {
		_, annotated := n.Annotations[snapshot.NeedsUpdateAnnotation]
		nodes[n.Name] = snapshot.Node{
			NeedsUpdate: annotated,
			Mark:        snapshot.Mark{Tainted: slices.ContainsFunc(n.Spec.Taints, isOurs), Cordoned: drain.Roll.Holds(&n)},
			BootID:      n.Status.NodeInfo.BootID,
			Ready:       drain.NodeReady(&n),
		}
	}
	k.pods = map[string][]corev1.Pod{}
	summaries := map[string]snapshot.Pods{}
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	for _, name := range watched {
		calls.Go(func() error {
			pods, err := drain.Pods(ctx, k.client.CoreV1(), name)
			if err != nil {
				return err
			}
			k.mu.Lock()
			defer k.mu.Unlock()
			pods = k.withoutReturned(name, nodes[name].Mark.Cordoned, pods)
			k.pods[name], summaries[name] = pods, summarize(pods, nodes[name].Ready, k.refusals[name].why)
			return nil
		})
	}
	if err := calls.Wait(); err != nil {
		return nil, nil, err
	}
	return nodes, summaries, nil
}

func (k *Client) withoutReturned(node string, cordoned bool, pods []corev1.Pod) []corev1.Pod {
	if !cordoned {
		delete(k.cordons, node)
		return pods
	}
	if k.cordons == nil {
		k.cordons = map[string]*drain.Cordon{}
	}
	if k.cordons[node] == nil {
		k.cordons[node] = new(drain.Cordon)
	}
	return k.cordons[node].WithoutReturned(pods)
}

func summarize(pods []corev1.Pod, nodeReady bool, refusal string) snapshot.Pods {
	s := snapshot.Pods{Refusal: refusal}
	for _, pod := range pods {
		name := pod.Namespace + "/" + pod.Name
		if pod.CreationTimestamp.After(s.Newest) {
			s.Newest = pod.CreationTimestamp.Time
		}
		if drain.MustLeave(&pod, nodeReady) {
			s.Leaving = append(s.Leaving, name)
			if pod.DeletionTimestamp == nil {
				s.Unevicted++
			}
		}
		// nodeup checks its own static pods. After an API server's restart, a kubelet may take a minute to update their mirrors.
		if pod.DeletionTimestamp != nil || drain.Ready(&pod) || pod.Labels[nodeconfig.DigestLabel] != "" && pod.Annotations[corev1.MirrorPodAnnotationKey] != "" {
			continue
		}
		critical := drain.Stays(&pod) && strings.HasPrefix(pod.Spec.PriorityClassName, "system-")
		if critical || pod.Status.Phase == corev1.PodRunning {
			s.Unready = append(s.Unready, snapshot.Pod{Name: name, Created: pod.CreationTimestamp.Time, Critical: critical})
		} else {
			s.Pending = append(s.Pending, name)
		}
	}
	return s
}

// Apply sets Nodes' marks, and evicts from some nodes the pods that the last Observe found there.
func (k *Client) Apply(ctx context.Context, marks map[string]snapshot.Mark, evict []string) error {
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	for name, mark := range marks {
		calls.Go(func() error { return k.mark(ctx, name, mark) })
	}
	last := k.refusals
	k.refusals = map[string]refusal{}
	if len(evict) > 0 {
		if why := k.proxiesBehind(ctx); why != "" {
			for _, name := range evict {
				k.refusals[name] = refusal{why: why}
			}
			return calls.Wait()
		}
	}
	for _, name := range evict {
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
