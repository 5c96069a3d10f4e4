package dump

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/diagnosis/diagnose"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/login"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// choose returns the machines to ask, in order, and the IDs of the rest: the control plane, one machine of each
// failure, of each wait and of each warning, then the other unhealthy ones, and last the healthy.
func choose(r *diagnose.Result, limit int) (chosen []diagnose.Machine, rest []string) {
	var sets [][]string
	for _, f := range r.Failures {
		sets = append(sets, f.Machines)
	}
	for _, w := range r.Waiting {
		sets = append(sets, w.Machines)
	}
	for _, w := range r.Warnings {
		sets = append(sets, w.Machines)
	}
	example := map[string]int{}
	for i, set := range slices.Backward(sets) {
		if len(set) > 0 {
			example[set[0]] = i
		}
	}
	rank := func(m diagnose.Machine) int {
		n, ok := example[m.ID]
		if !ok {
			if n = len(sets); m.Problem == nil {
				n++
			}
		}
		if m.Role != nodeconfig.ControlPlane {
			n += len(sets) + 2
		}
		return n
	}
	chosen = slices.Clone(r.Machines)
	slices.SortStableFunc(chosen, func(a, b diagnose.Machine) int { return rank(a) - rank(b) })
	limit = min(limit, len(chosen))
	for _, m := range chosen[limit:] {
		rest = append(rest, m.ID)
	}
	return chosen[:limit], rest
}

// route is one way to have a machine dump itself, within the context's deadline.
type route struct {
	name string
	open func(ctx context.Context, m cloud.Machine, budget time.Duration) (io.ReadCloser, error)
}

// collector gathers from machines.
type collector struct {
	budget  time.Duration
	console func(context.Context, cloud.Machine) ([]byte, error)
	// routes are tried in order. closed says why there are no others.
	routes []route
	closed []error
}

func newCollector(ctx context.Context, c *access.Cluster, infra cloud.Infra, e *diagnose.Evidence, opts Options) *collector {
	col := &collector{budget: opts.NodeTimeout, console: func(context.Context, cloud.Machine) ([]byte, error) { return nil, e.NoCloud }}
	if infra != nil {
		col.console = infra.Console
	}
	admin, err := c.Admin(ctx)
	if err == nil && e.NoProtokube == nil {
		col.routes = append(col.routes, route{"its agent", func(ctx context.Context, m cloud.Machine, budget time.Duration) (io.ReadCloser, error) {
			return admin.Command(ctx, m.ID, wire.Command{Kind: wire.Dump, Timeout: budget})
		}})
	} else {
		col.closed = append(col.closed, fmt.Errorf("through its agent: %w", errors.Join(err, e.NoProtokube)))
	}
	if infra == nil {
		return col
	}
	// An impostor gains nothing: it is sent no secret, and its archive is trusted no more than a machine's.
	way := &login.Login{Dialer: c.Env.SSH, Cloud: infra.Capabilities(), Revision: e.Revision, Groups: e.Groups, OwnKey: opts.OwnKey, NoSecrets: true}
	if err := way.Closed(); err != nil {
		col.closed = append(col.closed, fmt.Errorf("through SSH: %w", err))
	} else {
		col.routes = append(col.routes, loginRoute(way))
	}
	return col
}

func machineDir(id string) string {
	return "machines/" + strings.ReplaceAll(url.PathEscape(id), ".", "%2E")
}

// collect returns, for each machine, the route by which it gave its dump, if it did.
func (col *collector) collect(ctx context.Context, out *folder, machines []diagnose.Machine) []string {
	routes := make([]string, len(machines))
	var calls errgroup.Group
	calls.SetLimit(parallel)
	for i, m := range machines {
		calls.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, col.budget)
			defer cancel()
			var console sync.WaitGroup
			defer console.Wait()
			console.Go(func() {
				out.gather(ctx, machineDir(m.ID)+"/"+consoleName, func(ctx context.Context, w io.Writer) error {
					text, err := col.console(ctx, m.Machine)
					_, _ = w.Write(text) // It is kept in memory.
					return err
				})
			})
			var err error
			if routes[i], err = col.dump(ctx, out, m); err != nil {
				out.miss(machineDir(m.ID), err)
			}
			return nil
		})
	}
	_ = calls.Wait() // Each failure is in the index.
	return routes
}

func (col *collector) dump(ctx context.Context, out *folder, m diagnose.Machine) (string, error) {
	defer live.Await(ctx, "the dump of machine "+m.ID)()
	if m.State != cloud.Running {
		return "", fmt.Errorf("the machine is %s", m.State)
	}
	var failures []string
	for i, r := range col.routes {
		// A route that hangs leaves the next its share of the time.
		deadline, _ := ctx.Deadline()
		budget := time.Until(deadline) / time.Duration(len(col.routes)-i)
		err := r.take(ctx, out, m.Machine, budget)
		if err == nil {
			return r.name, nil
		}
		failures = append(failures, fmt.Sprintf("through %s: %v", r.name, err))
	}
	for _, err := range col.closed {
		failures = append(failures, err.Error())
	}
	return "", errors.New(strings.Join(failures, "; "))
}

func (r route) take(ctx context.Context, out *folder, m cloud.Machine, budget time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, budget)
	defer cancel()
	archive, err := r.open(ctx, m, budget)
	if err == nil {
		defer archive.Close()
		err = unpack(out, machineDir(m.ID), archive)
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("its %s of --node-dump-timeout ran out", budget.Round(100*time.Millisecond))
	}
	return err
}
