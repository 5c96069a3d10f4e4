package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/operation/etcd"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/drain"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

const (
	callTimeout = 10 * time.Second
	// reportLife is how long a report in the store says how things are now, by this computer's clock.
	reportLife = 2 * time.Minute
)

// watcher looks at a cluster whose machines may be of either side.
type watcher struct {
	c      *access.Cluster
	infra  cloud.Infra
	config *rest.Config
	kube   kubernetes.Interface

	// answered is when the API last did, or else when the watch began.
	answered time.Time
	// cordon and pods are those of the machine that is being replaced.
	cordon drain.Cordon
	pods   []corev1.Pod
}

// watch reaches the API as kOps' users do, since Keelson's own balancer leads only to Keelson's machines.
func (a *Adoption) watch(ctx context.Context, c *access.Cluster, infra cloud.Infra, s *spec.ClusterSpec, keys *pki.Keys) (w *watcher, err error) {
	w = &watcher{c: c, infra: infra, config: a.API, answered: time.Now()}
	if w.config == nil {
		outputs := cloud.Outputs{API: net.JoinHostPort(s.MasterPublicName, strconv.Itoa(nodeconfig.APIPort))}
		if !slices.Contains(c.Record.Adoption.HeldNames, s.MasterPublicName) {
			if outputs, err = infra.Outputs(ctx); err != nil || outputs.API == "" {
				return nil, cmp.Or(err, errors.New("the API has neither a balancer nor a DNS record"))
			}
		}
		if w.config, err = c.RESTConfigAt(outputs, keys); err != nil {
			return nil, err
		}
	}
	w.kube, err = kubernetes.NewForConfig(w.config)
	return w, err
}

// open is watch for a cluster whose keys are imported. Without a spec it takes the published one.
func (a *Adoption) open(ctx context.Context, completed *spec.Cluster) (*watcher, error) {
	if completed == nil {
		published, err := a.c.Published(ctx)
		if err != nil {
			return nil, err
		}
		completed = published.Cluster
	}
	keys, keysErr := a.c.Keys(ctx)
	infra, err := a.c.Connect(ctx, completed)
	if err = cmp.Or(keysErr, err); err != nil {
		return nil, err
	}
	return a.watch(ctx, a.c, infra, &completed.Spec, keys)
}

func (w *watcher) observe(ctx context.Context) (s observed, err error) {
	s = observed{Adoption: *w.c.Record.Adoption, now: time.Now()}
	if s.groups, err = w.infra.Groups(ctx); err != nil {
		return s, fmt.Errorf("list the machines: %w", err)
	}
	watched := slices.DeleteFunc(s.machines(), func(m cloud.Machine) bool { return m.Role != nodeconfig.ControlPlane && m.ID != s.Replacing })
	if s.targets, err = w.infra.Capabilities().Balancer.Targets(ctx, watched); err != nil {
		return s, err
	}
	if s.noAPI = w.observeKube(ctx, &s); s.noAPI != nil {
		s.nodes, s.noAPIFor = nil, time.Since(w.answered)
	} else {
		w.answered = time.Now()
	}
	if slices.ContainsFunc(s.machines(), ours) {
		err = w.observeAgents(ctx, &s)
	}
	return s, cmp.Or(err, ctx.Err())
}

func (w *watcher) observeKube(ctx context.Context, s *observed) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	nodes, err := w.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	servers, err := w.kube.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "k8s-app=kube-apiserver"})
	if err != nil {
		return err
	}
	s.nodes = map[string]node{}
	for _, n := range nodes.Items {
		_, labelled := n.Labels[inheritedLabel]
		s.nodes[n.Name] = node{
			ready: drain.NodeReady(&n), labelled: labelled, cordoned: n.Spec.Unschedulable, version: n.Status.NodeInfo.KubeletVersion,
			serves: slices.ContainsFunc(servers.Items, func(p corev1.Pod) bool { return p.Spec.NodeName == n.Name && drain.Ready(&p) }),
		}
	}
	if s.Replacing == "" || s.Drained || !s.nodes[s.Replacing].cordoned {
		w.cordon, w.pods = drain.Cordon{}, nil
		return nil
	}
	pods, err := drain.Pods(ctx, w.kube.CoreV1(), s.Replacing)
	if err != nil {
		return err
	}
	w.pods = w.cordon.WithoutReturned(pods)
	for _, pod := range w.pods {
		if drain.MustLeave(&pod, s.nodes[s.Replacing].ready) {
			s.leaving = append(s.leaving, pod.Namespace+"/"+pod.Name)
		}
	}
	return nil
}

// observeAgents believes only the protokubes that still run. Until the balancer leads to them, their reports are the store's copies.
func (w *watcher) observeAgents(ctx context.Context, s *observed) error {
	var reports access.Reports
	var err error
	if s.Joining || !s.Stage.Reversible() {
		reports, err = w.c.Reports(ctx)
	} else {
		reports.Cluster, err = w.c.StoredReports(ctx)
	}
	published, publishedErr := w.c.Published(ctx)
	if err = cmp.Or(err, publishedErr); err != nil {
		return err
	}
	controlPlane := s.controlPlane()
	reports.Protokubes = slices.DeleteFunc(reports.Protokubes, func(k report.Protokube) bool {
		return s.now.Sub(k.Time) > reportLife || !slices.ContainsFunc(controlPlane, func(m cloud.Machine) bool { return m.ID == k.Machine })
	})
	s.agents = map[string]string{}
	for id, agent := range reports.Agents() {
		switch m := agent.Report; {
		case !agent.Connected:
		case m.Phase == report.Ready:
			s.agents[id] = ""
		case len(m.Problems) > 0:
			s.agents[id] = m.Problems[0].Message
		default:
			s.agents[id] = "nodeup is " + string(m.Phase)
		}
	}
	for _, want := range published.Etcd {
		status := etcd.Summarize(reports.Cluster, want)
		s.quorum = s.quorum || status.Quorum && want.Name == "main"
		for _, m := range status.Members {
			if !m.Healthy && slices.ContainsFunc(controlPlane, ours) {
				s.etcd = cmp.Or(s.etcd, fmt.Sprintf("member %s of etcd %s: %s", m.Name, want.Name, cmp.Or(m.Step, m.Error)))
			}
		}
	}
	for _, k := range reports.Protokubes { // What keeps a member from starting says more than what waits for it.
		if i := slices.IndexFunc(k.Problems, func(p report.Problem) bool { return p.Cause.Has(report.BlocksEtcdData) }); i >= 0 {
			s.agents[k.Machine] = k.Problems[i].Message
		}
	}
	return nil
}
