// Package node keeps Kubernetes' Node objects in step with the machines: their labels and taints,
// the routes to their pods, their draining when the cloud gives notice, and their removal.
package node

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/mirror"
	"github.com/keelson/keelson/protokube/internal/roster"
	"github.com/keelson/keelson/protokube/internal/routes"
)

const callTimeout = 15 * time.Second

// Options are a Controller's surroundings.
type Options struct {
	API    *rest.Config
	Mirror *mirror.Mirror
	Roster *roster.Roster
	Routes *routes.Table
	// Agents returns this protokube's agents, and Reported fires when they have news.
	Agents   func() []report.Agent
	Reported *wait.Signal
	// Dismisser is nil if the cloud does not wait for drains.
	Dismisser cloud.Dismisser
	// Delegator is nil if the cloud gives machines no prefixes.
	Delegator cloud.Delegator
	Problems  *report.Board
	Log       *slog.Logger
}

// Controller runs in every protokube. Each labels and drains the Nodes of the agents that are connected to it,
// so that neither needs a leader or the store.
type Controller struct {
	opts     Options
	api      *typedv1.CoreV1Client
	cache    cache
	draining map[string]draining
	quiet    map[string]time.Time // since when a machine that was drained has had no notice
}

// New returns a controller that has not called the API yet.
func New(opts Options) (*Controller, error) {
	config := rest.CopyConfig(opts.API)
	config.ContentType = runtime.ContentTypeProtobuf
	api, err := typedv1.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("make a Kubernetes client: %w", err)
	}
	ready := func(ctx context.Context) bool {
		return api.RESTClient().Get().AbsPath("/readyz").Timeout(callTimeout).MaxRetries(0).Do(ctx).Error() == nil
	}
	return &Controller{opts: opts, api: api, cache: cache{api: api.Nodes(), ready: ready, problems: opts.Problems, log: opts.Log}, draining: map[string]draining{}}, nil
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { c.cache.run(ctx) })
	loops.Go(func() { c.each(ctx, c.route) })
	if c.opts.Delegator != nil {
		loops.Go(func() { c.each(ctx, c.delegate) })
	}
	c.each(ctx, c.tend)
}

// each makes a pass over the Nodes after each change, and every second.
// It rests in proportion to their number, so that in a large cluster changes come in batches.
func (c *Controller) each(ctx context.Context, pass func(context.Context, map[string]*object)) {
	for {
		changed, joined, reported := c.cache.changed.Next(), c.opts.Roster.Changed.Next(), c.opts.Reported.Next()
		nodes := c.cache.all()
		if nodes != nil {
			pass(ctx, nodes)
		}
		if !wait.Sleep(ctx, 10*time.Millisecond+time.Duration(len(nodes))*200*time.Microsecond) || !wait.Any(ctx, time.Second, changed, joined, reported) {
			return
		}
	}
}

// route takes each address from the cloud's record, since a kubelet can write any into its Node.
func (c *Controller) route(ctx context.Context, nodes map[string]*object) {
	published, err := c.opts.Mirror.Revision(ctx, c.opts.Mirror.Snapshot().Assignments.Published)
	if err != nil || !usesRoutes(published) {
		return
	}
	view := c.opts.Roster.View()
	table := make(map[string]wire.Route, len(nodes))
	for name, n := range nodes {
		if b, ok := view.ByNode(name); ok && n.pods.PodCIDR != "" {
			table[name] = wire.Route{Node: name, AddressList: b.AddressList, PodCIDRList: n.pods}
		}
	}
	c.opts.Routes.Set(table)
}

func usesRoutes(r *mirror.Revision) bool {
	for _, group := range r.Groups {
		if group.Config != nil && group.Config.Network.Builtin {
			return true
		}
	}
	return false
}

func (c *Controller) tend(ctx context.Context, nodes map[string]*object) {
	view, agents := c.opts.Roster.View(), c.opts.Agents()
	c.heedNotices(ctx, agents, nodes)
	var patches errgroup.Group
	patches.SetLimit(8)
	for _, a := range agents {
		b, _ := view.ByNode(a.Node)
		if n := nodes[a.Node]; n != nil && a.Connected && b.ID == a.ID && a.Report.Applied > 0 {
			patches.Go(func() error {
				if n.predates(b.Machine) {
					_, err := c.remove(ctx, n)
					return err
				}
				return c.label(ctx, n, b, a.Report)
			})
		}
	}
	c.opts.Problems.Set("labels and taints", report.ProtokubeFailed, patches.Wait())
}

// RemoveGone deletes the Nodes of our machines that are gone. live is the cloud's whole listing.
// A Node that was never one of our machines' stays, and so does one that a live machine of its name can take over.
// left names the machines that may still run after they have left, and whose kubelets then register again.
func (c *Controller) RemoveGone(ctx context.Context, live map[string]cloud.Machine, left ...string) error {
	named := make(map[string]cloud.Machine, len(live))
	for _, m := range live {
		named[m.Node] = m
	}
	var errs []error
	var removed []string
	nodes := c.cache.all()
	view := c.opts.Roster.View()
	for name, n := range nodes {
		// Without a binding, as after a restore of etcd, the annotation says that the Node was ours.
		b, bound := view.ByNode(name)
		gone := bound && !b.Gone.IsZero() || !bound && n.machine != "" || slices.Contains(left, name)
		m, reused := named[name]
		if reused {
			gone = n.predates(m)
		}
		if !gone {
			continue
		}
		if deleted, err := c.remove(ctx, n); err != nil {
			errs = append(errs, err)
		} else if deleted && !reused {
			removed = append(removed, name)
		}
	}
	if err := c.removeDaemonPods(ctx, removed); err != nil {
		c.opts.Log.Warn("remove the DaemonSet pods of Nodes that are gone; Kubernetes does so within a minute", "error", err)
	}
	return cmp.Or(errs...)
}

// predates reports whether the Node is that of an earlier machine of m's name, as when GCE recreates an instance.
// It would keep that machine's addresses, and the cloud's controller would not put m into Services' balancers.
// The annotation alone is not enough: a kubelet could edit it, and so be rid of its Node's taints.
func (n *object) predates(m cloud.Machine) bool {
	return m.ProviderID != "" && n.machine != "" && n.machine != m.ID && n.created.Before(m.Launched)
}

// remove reports whether it deleted the Node. It spares a newer one of the same name.
func (c *Controller) remove(ctx context.Context, n *object) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := c.api.Nodes().Delete(ctx, n.name, *metav1.NewPreconditionDeleteOptions(string(n.uid)))
	if err == nil {
		c.opts.Log.Info("removed the Node of a machine that is gone", "node", n.name)
	} else if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return false, fmt.Errorf("remove node %s: %w", n.name, err)
	}
	return err == nil, nil
}
