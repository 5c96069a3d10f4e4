package agent

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/asset"
	"github.com/keelson/keelson/internal/host"
	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/wire"
	"github.com/keelson/keelson/nodeup/internal/record"
	"github.com/keelson/keelson/nodeup/internal/revision"
)

// order is what stage has to do: put a revision in force, or else fetch one ahead.
type order struct {
	target wire.Target
	next   int
	ahead  int
}

func (a *Agent) order(r record.Record) order {
	if r.Pause != nil || a.client.Load() == nil {
		return order{}
	}
	o := order{target: r.Revision.Target, next: r.Revision.Next()}
	if o.next == 0 && o.target.Prefetch != a.board.view().prefetched {
		o.ahead = o.target.Prefetch
	}
	return o
}

// stage works on one order at a time, and drops it as soon as there is another.
func (a *Agent) stage(ctx context.Context) {
	for ctx.Err() == nil {
		var o order
		a.await(ctx, func(r record.Record) bool { o = a.order(r); return o.next != 0 || o.ahead != 0 })
		work, cancel := context.WithCancel(ctx)
		watching := make(chan struct{})
		go func() {
			defer close(watching)
			a.await(work, func(r record.Record) bool { return a.order(r) != o })
			cancel()
		}()
		a.persist(work, troubleTarget, func() error { return a.carryOut(work, o) })
		cancel()
		<-watching
	}
}

func (a *Agent) carryOut(ctx context.Context, o order) error {
	client, number, began := *a.client.Load(), cmp.Or(o.next, o.ahead), a.Host.Now()
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	config, err := client.Config(call, number)
	if err != nil {
		return fmt.Errorf("get revision %d: %w", number, err)
	}
	a.step("config", began)
	// On a new machine nothing runs that could be stopped too early, so downloads overlap with the rest.
	running := a.record.Get().Revision.Applied.Config != nil
	if running {
		if err := a.fetchAssets(ctx, config); err != nil {
			return fmt.Errorf("prepare revision %d: %w", number, err)
		}
	}
	if o.next == 0 {
		a.board.edit(func(b *shown) { b.prefetched = number })
		poke(a.resend)
		return nil
	}
	return a.begin(ctx, o, config, running)
}

// begin saves a revision with its credentials. From then on it is in force, also after a crash.
func (a *Agent) begin(ctx context.Context, o order, config *nodeconfig.Config, running bool) error {
	a.refreshing.Lock()
	defer a.refreshing.Unlock()
	r, began := a.record.Get(), a.Host.Now()
	need := a.need(r)
	need.Revision, need.Config = o.next, config
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	credentials, err := r.Credentials.Refresh(call, *a.client.Load(), need)
	if err != nil {
		return err
	}
	a.step("credentials", began)
	var before []revision.Fault
	if running {
		before = a.look(ctx).Faults
	}
	changed, err := a.record.Commit(func(r *record.Record) {
		if ctx.Err() == nil && a.order(*r) == o {
			r.Credentials, r.Revision = credentials, r.Revision.Begin(config, before)
		}
	})
	if changed {
		a.Log.Info("applying a revision", "revision", o.next, "attempt", o.target.Attempt, "faultsBefore", len(before))
		a.changes.send()
	}
	return err
}

// fetchAssets first makes room, by removing what neither this config nor those in use need.
func (a *Agent) fetchAssets(ctx context.Context, config *nodeconfig.Config) error {
	state := a.record.Get().Revision
	keep := slices.Concat(a.Boot.Seeds, config.Assets, state.Applied.Config.Assets)
	if good := state.LastGood.Config; good != nil {
		keep = append(keep, good.Assets...)
	}
	if err := a.fetcher.Prune(ctx, keep); err != nil {
		a.Log.Warn("old assets remain", "error", err)
	}
	a.proxy.Store(config.Host.Proxy)
	defer func() { a.proxy.Store(a.record.Get().Revision.Applied.Config.Host.Proxy) }()
	var group errgroup.Group
	for _, wanted := range config.Assets {
		inUse := slices.ContainsFunc(state.Applied.Config.Assets, func(have asset.Asset) bool { return have.SHA256 == wanted.SHA256 })
		if inUse || wanted.Arch != runtime.GOARCH || wanted.Name == asset.Etcd { // etcd is protokube's
			continue
		}
		get := a.fetcher.Install
		if wanted.Format == asset.Image {
			get = a.fetcher.Fetch
		}
		group.Go(func() error {
			_, err := get(ctx, wanted)
			return host.AssetError(err)
		})
	}
	return group.Wait()
}
