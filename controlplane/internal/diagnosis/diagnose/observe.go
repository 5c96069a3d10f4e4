package diagnose

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

const (
	cloudTimeout = time.Minute
	// Clouds limit the rate of console reads, so one look takes a sample, which later ones reuse for a while.
	maxConsoles    = 24
	consoleTimeout = 5 * time.Second
	consoleReuse   = 3 * time.Second
)

// Observer gathers evidence. It is not safe for concurrent use.
type Observer struct {
	Cluster *access.Cluster
	// API is the way to the Kubernetes API. If it is nil, the first look makes one from the cluster's keys.
	API *rest.Config
	// Server, if set, replaces its address.
	Server string
	// SkipPods leaves out the costliest listing.
	SkipPods bool
	// Infra is set by the first look that can open the cloud.
	Infra cloud.Infra

	kube         kubernetes.Interface
	consoles     map[string]Console
	consolesRead time.Time
}

// Observe asks the cloud, protokube and the API at once. That one does not answer is evidence;
// only an unreadable store is an error.
func (o *Observer) Observe(ctx context.Context) (*Evidence, error) {
	c, e := o.Cluster, &Evidence{PodsSkipped: o.SkipPods}
	var err error
	if e.Revision, err = c.Published(ctx); err != nil {
		return nil, err
	}
	if e.Assignments, _, err = c.State.Assignments().Get(ctx); err != nil {
		return nil, err
	}
	keys, err := c.Keys(ctx)
	if err != nil {
		return nil, err
	}
	e.CAs = issuers(keys)

	var api, calls sync.WaitGroup
	defer api.Wait()
	api.Go(func() {
		o.observeRoll(ctx, e)
		e.NoAPI = o.observeKube(ctx, e)
		o.observeRoll(ctx, e)
	})
	calls.Go(func() { e.Groups, e.NoCloud = o.groups(ctx) })
	reports, err := c.Reports(ctx)
	e.Now, e.Reports, e.NoProtokube = time.Now(), reports.Cluster, reports.Stale
	if calls.Wait(); err != nil {
		return nil, err
	}
	// After the reports, so that no protokube can be ahead of what is read here.
	health, err := c.Check(ctx, reports.Protokubes)
	if err != nil {
		return nil, err
	}
	e.Damage = health.Faults
	if e.NoCloud == nil {
		e.Consoles = o.readConsoles(ctx, e.silentMachines())
	}
	if api.Wait(); e.NoAPI == nil {
		agents := e.latestReports()
		o.observeLeases(ctx, e, agents)
		o.observeWebhooks(ctx, e, agents)
	}
	return e, ctx.Err()
}

func issuers(keys *pki.Keys) []report.Certificate {
	var all []report.Certificate
	for _, keyset := range slices.Sorted(maps.Keys(keys.Sets)) {
		if ca, err := pki.ParseCertificate([]byte(keys.Primary(keyset).Public)); err == nil { // the service-account key has none
			all = append(all, report.Describe(keyset, ca))
		}
	}
	return all
}

func (o *Observer) groups(ctx context.Context) ([]cloud.GroupStatus, error) {
	defer live.Await(ctx, "the cloud's list of machines")()
	if o.Infra == nil {
		infra, err := o.Cluster.Infra(ctx)
		if err != nil {
			return nil, err
		}
		o.Infra = infra
	}
	ctx, cancel := context.WithTimeout(ctx, cloudTimeout)
	defer cancel()
	return o.Infra.Groups(ctx)
}

// silentMachines returns the machines whose consoles are most worth reading: of those without a current report,
// the control plane's, and then the oldest of each group in turn.
func (e *Evidence) silentMachines() []cloud.Machine {
	reports := e.latestReports()
	machines := slices.DeleteFunc(e.machines(reports), func(m cloud.Machine) bool {
		return m.State != cloud.Running || m.Role == nodeconfig.Bastion || m.Fingerprint == cloud.Inherited && reports[m.ID] == nil ||
			reports[m.ID].current() && (e.NoProtokube == nil || m.Role != nodeconfig.ControlPlane)
	})
	slices.SortFunc(machines, func(a, b cloud.Machine) int { return cmp.Or(a.Launched.Compare(b.Launched), cmp.Compare(a.ID, b.ID)) })
	turn, taken := map[string]int{}, map[string]int{}
	for _, m := range machines {
		if m.Role != nodeconfig.ControlPlane {
			taken[m.Group]++
			turn[m.ID] = taken[m.Group]
		}
	}
	slices.SortStableFunc(machines, func(a, b cloud.Machine) int { return turn[a.ID] - turn[b.ID] })
	return machines[:min(len(machines), maxConsoles)]
}

func (o *Observer) readConsoles(ctx context.Context, machines []cloud.Machine) map[string]Console {
	defer live.Await(ctx, "the consoles of silent machines")()
	stale := time.Since(o.consolesRead) > consoleReuse
	if stale {
		o.consolesRead = time.Now()
	}
	ctx, cancel := context.WithTimeout(ctx, consoleTimeout)
	defer cancel()
	read := make([]Console, len(machines))
	var calls sync.WaitGroup
	for i, m := range machines {
		earlier, known := o.consoles[m.ID]
		if read[i] = earlier; stale || !known {
			calls.Go(func() {
				output, err := o.Infra.Console(ctx, m)
				read[i] = parseConsole(output)
				if read[i].Err = err; known {
					read[i] = read[i].after(earlier, time.Now())
				}
			})
		}
	}
	calls.Wait()
	o.consoles = map[string]Console{}
	for i, m := range machines {
		o.consoles[m.ID] = read[i]
	}
	return o.consoles
}
