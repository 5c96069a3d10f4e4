package roll

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/kube"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/sequence"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/snapshot"
	"github.com/keelson/keelson/controlplane/internal/operation/update"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/state"
)

// parallelCalls bounds the calls in flight to the cloud.
const parallelCalls = 16

var errNotBooted = errors.New("no control-plane machine has reported yet")

// kubeAPI is the Kubernetes API, or a simulation of it.
type kubeAPI interface {
	Observe(ctx context.Context, watched []string) (map[string]snapshot.Node, map[string]snapshot.Pods, error)
	Apply(ctx context.Context, marks map[string]snapshot.Mark, evict []string) error
	BudgetWarnings(ctx context.Context, drained map[string]bool) ([]string, error)
	PolicyWarnings(ctx context.Context) ([]string, error)
}

// cluster is what a roll observes and acts on: the store, the cloud, protokube and the Kubernetes API.
type cluster struct {
	*access.Cluster
	infra cloud.Infra
	// kube is nil under --cloudonly, and while the API has no address.
	kube      kubeAPI
	cloudOnly bool
	// reports and backup ask protokube.
	reports func(context.Context) (access.Reports, error)
	backup  func(context.Context) error
	reboots reboots

	// last is the latest snapshot.
	last *snapshot.Snapshot
	// booted is set once the cluster is known to have had a protokube. Until then nothing is dialled.
	booted       bool
	consoles     map[string]string
	consolesRead time.Time
	// unsynced is set while the cloud may not match the stored launch revisions.
	unsynced          bool
	resized, backedUp bool
	// announced holds the control plane's addresses as this run last stored them, on a cloud without a balancer.
	announced iplist.List
}

func connect(ctx context.Context, c *access.Cluster, cloudOnly bool) (*cluster, error) {
	infra, err := c.Infra(ctx)
	if err != nil {
		return nil, err
	}
	w := &cluster{Cluster: c, infra: infra, reports: c.Reports, cloudOnly: cloudOnly}
	w.backup, w.reboots.request = w.backUp, w.requestReboot
	if cloudOnly {
		return w, nil
	}
	config, err := c.RESTConfig(ctx)
	if errors.Is(err, access.ErrNotPublished) {
		return w, nil // an update was cut short before there was a balancer
	}
	if err != nil {
		return nil, err
	}
	w.kube, err = kube.New(config)
	return w, err
}

func (w *cluster) observe(ctx context.Context, watch snapshot.Request) (*snapshot.Snapshot, error) {
	if err := w.sync(ctx); err != nil {
		return nil, err
	}
	var assignments *state.Assignments
	var groups []cloud.GroupStatus
	var reports access.Reports
	var calls errgroup.Group
	calls.Go(func() (err error) { assignments, _, err = w.State.Assignments().Get(ctx); return err })
	calls.Go(func() (err error) {
		defer live.Await(ctx, "the cloud's list of machines")()
		groups, err = w.infra.Groups(ctx)
		return err
	})
	calls.Go(func() (err error) {
		if !w.booted {
			if w.booted, err = w.Booted(ctx); !w.booted {
				reports.Stale = errNotBooted
				return err
			}
		}
		reports, err = w.reports(ctx)
		return err
	})
	if err := calls.Wait(); err != nil {
		return nil, err
	}
	w.last = snapshot.New(assignments, groups, reports.Cluster, reports.Stale)
	w.last.CloudOnly, w.last.BackedUp, w.last.Consoles = w.cloudOnly, w.backedUp, w.readConsoles(ctx, watch.Consoles)
	w.last.RebootErrors = w.reboots.errs
	if err := w.readTargets(ctx, w.last, watch.Targets); err != nil {
		return nil, err
	}
	// After the reports: what the API shows is then no older than an agent's report that it has restarted the kubelet.
	if !w.booted {
		w.last.NoAPI = errNotBooted
	} else if w.kube != nil {
		w.last.Nodes, w.last.Pods, w.last.NoAPI = w.kube.Observe(ctx, watch.Nodes)
	}
	return w.last, nil
}

func (w *cluster) sync(ctx context.Context) error {
	if w.unsynced {
		if err := update.Sync(ctx, w.Cluster); err != nil {
			return err
		}
		w.unsynced = false
	}
	return nil
}

func (w *cluster) do(ctx context.Context, e sequence.Effects) error {
	if err := w.announce(ctx); err != nil {
		return err
	}
	if e.Backup {
		if !w.booted {
			return fmt.Errorf("back up etcd before the upgrade: %w", errNotBooted)
		}
		if err := w.backup(ctx); err != nil {
			return err
		}
		w.backedUp = true
	}
	if err := w.assign(ctx, e); err != nil {
		return err
	}
	for group, count := range e.Counts {
		w.resized = true
		if err := w.infra.Surge(ctx, group, count); err != nil {
			return fmt.Errorf("set the size of %s to %d: %w", group, count, err)
		}
	}
	if err := w.changeTargets(ctx, e); err != nil {
		return err
	}
	w.reboots.ask(ctx, e.Reboot)
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	for _, r := range e.Remove {
		w.resized = true
		calls.Go(func() error {
			if err := w.infra.Remove(ctx, r.Machine, r.Shrink); err != nil {
				return fmt.Errorf("terminate %s: %w", r.Machine.ID, err)
			}
			return nil
		})
	}
	if w.kube != nil {
		calls.Go(func() error { return w.kube.Apply(ctx, e.Marks, e.Evict) })
	}
	return calls.Wait()
}

// announce stores the control plane's addresses when they change, on a cloud without a balancer.
// It cannot wait for the end of the roll, by which every stored address may be gone.
func (w *cluster) announce(ctx context.Context) error {
	published, err := w.Revision(ctx, w.last.Assignments.Published)
	if err != nil || !w.Env.Providers.Describe(published.Cluster.Spec.CloudProvider).Lacks.Balancer {
		return err
	}
	addresses, _ := access.ControlPlane(slices.Collect(maps.Values(w.last.Groups)))
	if addresses == w.announced {
		return nil
	}
	if err := update.StoreOutputs(ctx, w.Cluster, w.infra); err != nil {
		return err
	}
	w.announced = addresses
	return nil
}

func (w *cluster) assign(ctx context.Context, e sequence.Effects) error {
	if len(e.Launch)+len(e.Targets) == 0 {
		return nil
	}
	if err := update.AwaitDeparture(ctx, w.Cluster, e.Launch); err != nil {
		return err
	}
	w.unsynced = w.unsynced || len(e.Launch) > 0
	_, err := w.State.Assignments().Update(ctx, func(a *state.Assignments) error {
		maps.Copy(a.Launch, e.Launch)
		maps.DeleteFunc(a.Launch, func(_ string, number int) bool { return number == 0 })
		if a.Targets == nil {
			a.Targets = map[string]wire.Target{}
		}
		maps.Copy(a.Targets, e.Targets)
		return nil
	})
	if err != nil {
		return err
	}
	w.Poke(ctx)
	return w.sync(ctx)
}

func (w *cluster) backUp(ctx context.Context) error {
	published, err := w.Published(ctx)
	if err != nil {
		return err
	}
	admin, err := w.Admin(ctx)
	if err != nil {
		return err
	}
	defer admin.Close()
	for _, etcd := range published.Etcd {
		request := wire.EtcdRequest{Cluster: etcd.Name, Reason: fmt.Sprintf("before the upgrade to revision %d", published.Number)}
		if _, err := wire.Call[state.Backup](ctx, admin, wire.Any, wire.EtcdBackupPath, request); err != nil {
			return fmt.Errorf("back up etcd %s before the upgrade: %w", etcd.Name, err)
		}
	}
	return nil
}
