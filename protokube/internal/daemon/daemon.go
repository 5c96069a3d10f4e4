// Package daemon puts protokube's parts together and runs them.
package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/channels"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/store/dir"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/backup"
	"github.com/keelson/keelson/protokube/internal/bell"
	"github.com/keelson/keelson/protokube/internal/etcd"
	"github.com/keelson/keelson/protokube/internal/lease"
	"github.com/keelson/keelson/protokube/internal/mirror"
	"github.com/keelson/keelson/protokube/internal/node"
	"github.com/keelson/keelson/protokube/internal/peer"
	"github.com/keelson/keelson/protokube/internal/policy"
	"github.com/keelson/keelson/protokube/internal/repair"
	"github.com/keelson/keelson/protokube/internal/replica"
	"github.com/keelson/keelson/protokube/internal/roster"
	"github.com/keelson/keelson/protokube/internal/routes"
	"github.com/keelson/keelson/protokube/internal/server"
	"github.com/keelson/keelson/protokube/internal/viewer"
)

// Etcd is the etcd manager, which needs a real machine.
type Etcd interface {
	Run(context.Context) error
	Poke()
	Status() etcd.Status
	Handler() http.Handler
}

// Network makes and accepts connections.
type Network interface {
	wire.Dialer
	Listen(ctx context.Context, network, address string) (net.Listener, error)
}

// Options are a Daemon's surroundings.
type Options struct {
	UID string
	// Self needs its ID and group.
	Self  cloud.Machine
	State state.Cluster
	// Replica is what State reads, on a machine that cannot reach the store. It is nil on others.
	Replica *replica.Replica
	Cloud   cloud.Control
	// Dismisser is nil if the cloud does not wait for drains.
	Dismisser cloud.Dismisser
	// Delegator is nil if the cloud gives machines no prefixes.
	Delegator cloud.Delegator
	// Replacer is nil if the cloud cannot replace a broken worker.
	Replacer cloud.Replacer
	// Dir is protokube's directory on the root disk.
	Dir string
	// Address is where the wire is served. Peers are called on the same port.
	Address string
	// API is the address and port of this machine's API server.
	API string
	// Network carries the calls to and from protokube, and those to the API. If it is nil, the machine's does.
	Network Network
	Etcd    func(inputs func() etcd.Inputs, changes *bell.Watch) Etcd
	// OpenOffsite opens the store of spec.offsiteBackups.
	OpenOffsite backup.Opener
	// ReadURL reads a channel that lies in a bucket.
	ReadURL func(ctx context.Context, url string) ([]byte, error)
	Log     *slog.Logger
}

// Daemon is one protokube.
type Daemon struct {
	opts     Options
	started  time.Time
	disk     store.Store
	problems *report.Board
	bell     *bell.Watch
	mirror   *mirror.Mirror
	roster   *roster.Roster
	election *lease.Election
	api      *node.API
	nodes    *node.Controller
	policies *policy.Controller
	addons   *channels.Client
	server   *server.Server
	etcd     Etcd
	// follow is nil without a replica.
	follow  func(context.Context)
	inputs  atomic.Pointer[etcd.Inputs]
	repairs *repair.Controller
	// listed is the cloud's latest listing. It is nil unless this protokube leads, and that listing succeeded.
	listed atomic.Pointer[map[string]cloud.Machine]
}

// New returns a daemon that has read its disk, and calls nothing else yet. The context is also the one for Run.
func New(ctx context.Context, opts Options) (*Daemon, error) {
	secret, err := localSecret(opts.Dir)
	if err != nil {
		return nil, fmt.Errorf("make the local secret: %w", err)
	}
	_, port, err := net.SplitHostPort(opts.Address)
	if err != nil {
		return nil, err
	}
	d := &Daemon{opts: opts, started: time.Now(), problems: report.NewBoard(opts.Log), bell: bell.New(opts.State)}
	if d.disk, err = dir.Open(ctx, filepath.Join(opts.Dir, "state")); err != nil {
		return nil, err
	}
	d.inputs.Store(&etcd.Inputs{})
	d.etcd = opts.Etcd(func() etcd.Inputs {
		in := *d.inputs.Load()
		in.APIVersion = d.api.Version
		return in
	}, d.bell)
	d.mirror = mirror.New(ctx, opts.UID, opts.State, d.disk, d.problems)
	d.roster = roster.New(ctx, opts.State, d.disk, d.problems)
	d.api = node.NewAPI(opts.API, opts.Network, d.mirror, d.roster)

	peers := &peer.Set{Self: opts.Self.ID, Port: port, Dialer: opts.Network, Mirror: d.mirror, Roster: d.roster}
	d.election = &lease.Election{Lease: opts.State.Leader(), Self: opts.Self.ID, Problems: d.problems, Bell: d.bell, Peers: peers}
	turns := lease.NewTurns(ctx, opts.State.Turn(), func(ctx context.Context) []string {
		return peer.Ask[string](ctx, peers, wire.AdminTurn)
	})
	table, shares := new(routes.Table), new(policy.Table)
	var replicated, assets http.Handler
	if opts.Replica != nil {
		replicated, assets = opts.Replica.Handler(), http.FileServer(opts.Replica.Assets())
		d.follow = func(ctx context.Context) { opts.Replica.Follow(ctx, peers.Clients, d.problems) }
		d.mirror.FollowEnrolment(ctx)
	}
	d.server = server.New(server.Options{
		Replica: replicated, Assets: assets,
		UID: opts.UID, Self: opts.Self.ID, LocalSecret: secret, Cloud: opts.Cloud,
		Mirror: d.mirror, Roster: d.roster, Routes: table, Policies: shares, Peers: peers, Turns: turns,
		Status: d.status, Poke: d.poke, Look: d.bell.Look, Rests: d.election.Rests,
		Etcd: http.HandlerFunc(d.serveEtcd), Kubernetes: viewer.NewKubernetes(d.api.Config()), Log: opts.Log,
	})
	d.nodes, err = node.New(node.Options{
		API: d.api.Config(), Mirror: d.mirror, Roster: d.roster, Routes: table, Dismisser: opts.Dismisser, Delegator: opts.Delegator,
		Agents: d.server.Agents, Reported: &d.server.Reported, Problems: d.problems, Log: opts.Log,
	})
	if err != nil {
		return nil, err
	}
	if d.policies, err = policy.New(d.api.Config(), shares, table, opts.Log); err != nil {
		return nil, err
	}
	if d.repairs, err = d.newRepairs(peers); err != nil {
		return nil, err
	}
	d.addons, err = channels.New(d.api.Config(), channels.Options{Log: opts.Log, Read: opts.ReadURL, Owner: "keelson"})
	return d, err
}

// localSecret keeps the one that it finds, so that protokube also starts on a full disk.
func localSecret(dir string) (string, error) {
	path := filepath.Join(dir, filepath.Base(wire.LocalSecretPath))
	secret := []byte(rand.Text())
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o700)); err != nil { //nolint:gosec // a directory
		return "", err
	}
	if old, err := os.ReadFile(path); err == nil && len(old) == len(secret) {
		return string(old), nil
	}
	return string(secret), renameio.WriteFile(path, secret, 0o600)
}

// Run works until the context ends or a part cannot go on.
func (d *Daemon) Run(ctx context.Context) error {
	parts, ctx := errgroup.WithContext(ctx)
	start := func(part func(context.Context)) { parts.Go(func() error { part(ctx); return nil }) }
	start(d.bell.Run)
	start(func(ctx context.Context) { d.mirror.Run(ctx, d.bell) })
	start(func(ctx context.Context) { d.roster.Run(ctx, d.bell) })
	start(func(ctx context.Context) { d.mirror.AnswerHandovers(ctx, d.bell, d.opts.Self.ID) })
	for changed := d.mirror.Changed.Next(); d.mirror.Snapshot() == nil; {
		if !wait.For(ctx, changed, time.Minute) {
			return parts.Wait()
		}
	}
	parts.Go(func() error { return d.serve(ctx) })
	parts.Go(func() error {
		if err := d.etcd.Run(ctx); ctx.Err() == nil {
			return fmt.Errorf("manage etcd: %w", err)
		}
		return nil
	})
	if d.follow != nil {
		start(d.follow)
	}
	start(d.feedEtcd)
	start(d.keepRevisions)
	start(d.nodes.Run)
	start(d.policies.Run)
	start(d.writeReports)
	start(d.keepVirtualIP)
	start(func(ctx context.Context) { d.election.Run(ctx, d.lead) })
	return parts.Wait()
}

// serve listens only once there are keys, so that a balancer sends no one to a protokube that cannot answer.
func (d *Daemon) serve(ctx context.Context) error {
	// HTTP/2's pings find dead clients, so TCP need not.
	listen := (&net.ListenConfig{KeepAlive: -1}).Listen
	if d.opts.Network != nil {
		listen = d.opts.Network.Listen
	}
	listener, err := listen(ctx, "tcp", d.opts.Address)
	if err != nil {
		return err
	}
	d.opts.Log.Info("serving", "address", listener.Addr().String(), "machine", d.opts.Self.ID)
	return d.server.Serve(ctx, listener)
}

func (d *Daemon) poke(ctx context.Context) error {
	defer d.etcd.Poke()
	defer d.bell.Wake()
	return d.mirror.Refresh(ctx)
}

// serveEtcd rings after an admin's call, since the other protokubes expect no backup but the scheduled ones.
func (d *Daemon) serveEtcd(w http.ResponseWriter, r *http.Request) {
	d.etcd.Handler().ServeHTTP(w, r)
	_ = d.bell.Ring(r.Context()) // Otherwise they find it when the next is due.
}

func (d *Daemon) keepRevisions(ctx context.Context) {
	for {
		changed := d.mirror.Changed.Next()
		d.problems.Set("revisions", report.StoreUnreadable, d.mirror.Keep(ctx, d.roster.View().Machines))
		if !wait.For(ctx, changed, 2*time.Second) {
			return
		}
	}
}
