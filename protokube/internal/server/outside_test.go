package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/store/dir"
	"github.com/keelson/keelson/protokube/internal/mirror"
	"github.com/keelson/keelson/protokube/internal/roster"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// trustingCloud takes a worker's ID for its proof.
type trustingCloud struct{ cloud.Control }

func (trustingCloud) Verify(_ context.Context, proof []byte, _ string) (cloud.Machine, error) {
	return cloud.Machine{ID: string(proof), Node: string(proof), Group: "nodes", Role: nodeconfig.Worker}, nil
}

// front is a listener on loopback whose callers seem to come from another address, as they would through a balancer.
type front struct {
	net.Listener
	from     net.Addr
	accepted atomic.Int64
}

type frontConn struct {
	net.Conn
	from net.Addr
}

func (c frontConn) RemoteAddr() net.Addr { return c.from }

func (f *front) Accept() (net.Conn, error) {
	conn, err := f.Listener.Accept()
	f.accepted.Add(1)
	return frontConn{conn, f.from}, err
}

type fixture struct {
	*Server
	t    *testing.T
	keys *pki.Keys
}

func newFixture(t *testing.T, network ...netip.Prefix) fixture {
	ctx, log := t.Context(), slog.New(slog.DiscardHandler)
	stored, disk := state.Cluster{Store: must(dir.Open(ctx, t.TempDir()))}, must(dir.Open(ctx, t.TempDir()))
	keys, problems := must(pki.NewKeys("test.k8s.local", time.Now())), report.NewBoard(log)
	must(stored.Keys().Put(ctx, keys, store.Condition{}))
	must(stored.Outputs().Put(ctx, &state.Outputs{Version: 1, Outputs: cloud.Outputs{Network: network}}, store.Condition{}))
	must(stored.Revision(1).Put(ctx, &state.Revision{Version: 1, Number: 1}, store.Condition{}))
	must(stored.Assignments().Put(ctx, &state.Assignments{Version: 1, Published: 1, Launch: map[string]int{"nodes": 1}}, store.Condition{}))
	s := New(Options{
		UID: "uid", Self: "cp", Cloud: trustingCloud{}, Log: log, Etcd: http.NotFoundHandler(), Look: func() {}, Status: func() report.Protokube { return report.Protokube{} },
		Mirror: mirror.New(ctx, "uid", stored, disk, problems), Roster: roster.New(ctx, stored, disk, problems),
	})
	must(0, s.opts.Mirror.Refresh(ctx))
	var running sync.WaitGroup
	running.Go(func() { s.opts.Roster.Run(ctx, nil) })
	t.Cleanup(running.Wait)
	return fixture{s, t, keys}
}

func (f fixture) listen(from string) *front {
	l := &front{Listener: must(net.Listen("tcp", "127.0.0.1:0")), from: net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(from), 1))}
	ended := make(chan error)
	go func() { ended <- f.Serve(f.t.Context(), l) }()
	f.t.Cleanup(func() { must(0, <-ended) })
	return l
}

func (f fixture) options(l *front, id string) wire.AgentOptions {
	return wire.AgentOptions{
		Address: l.Addr().String(), UID: "uid", MachineID: id, Key: must(pki.NewKey()), CA: f.keys.Bundle(pki.Wire),
		Prove: func(context.Context, string) ([]byte, error) { return []byte(id), nil },
	}
}

func (f fixture) join(o wire.AgentOptions) error {
	agent := must(wire.NewAgent(o))
	defer agent.Close()
	_, err := agent.Join(f.t.Context())
	return err
}

func (f fixture) status(admin *wire.Admin) error {
	_, err := wire.Call[report.Cluster](f.t.Context(), admin, wire.Only("cp"), wire.AdminStatus, struct{}{})
	return err
}

var network = netip.MustParsePrefix("100.20.0.0/16")

func TestOnlyAdminsAreServedFromOutside(t *testing.T) {
	f := newFixture(t, network)
	for from, inside := range map[string]bool{
		"100.20.3.4": true, "::ffff:100.20.3.5": true, "10.1.2.3": true, "127.0.0.1": true,
		"100.21.0.1": false, "203.0.113.7": false, "2001:db8::1": false,
	} {
		l := f.listen(from)
		if err := f.join(f.options(l, from)); inside && err != nil || !inside && !errors.Is(err, wire.ErrRefused) {
			t.Errorf("a join with a good proof from %s: %v", from, err)
		}
		if err := f.status(wire.NewAdmin(l.Addr().String(), f.keys)); err != nil {
			t.Errorf("an admin from %s: %v", from, err)
		}
	}

	stolen := f.options(f.listen("10.0.0.1"), "worker")
	must(0, f.join(stolen))
	stolen.Address = f.listen("203.0.113.7").Addr().String()
	if _, err := must(wire.NewAgent(stolen)).Config(t.Context(), 1); err == nil || !strings.Contains(err.Error(), "outside the cluster's network") {
		t.Errorf("a machine's key from outside: %v", err)
	}

	local := newFixture(t)
	if err := local.join(local.options(local.listen("192.0.2.2"), "worker")); err != nil {
		t.Errorf("on a cloud that names no ranges: %v", err)
	}
}

func TestOutsidersUseNothingThatMachinesNeed(t *testing.T) {
	f := newFixture(t, network)
	f.proofs = rate.NewLimiter(0, 1)
	public := f.listen("203.0.113.7")
	admin := wire.NewAdmin(public.Addr().String(), f.keys)
	must(0, f.status(admin))

	for i := range 5 {
		_ = f.join(f.options(public, fmt.Sprint("stranger-", i)))
	}
	if recent, total := f.Refusals(); len(recent) != 1 || recent[0].Machine != "" || total != 5 {
		t.Errorf("five strangers left %d refusals: %+v", total, recent)
	}

	var idle []net.Conn
	for range maxOutsiders + 1 {
		idle = append(idle, must(net.Dial("tcp", public.Addr().String())))
		defer idle[len(idle)-1].Close()
	}
	// Well before the server's own timeout for a silent caller.
	must(0, idle[0].SetReadDeadline(time.Now().Add(bodyTimeout/2)))
	if _, err := idle[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest idle connection was not closed: %v", err)
	}
	before := public.accepted.Load()
	if err := f.status(admin); err != nil || public.accepted.Load() != before {
		t.Errorf("the admin's connection did not last: %v", err)
	}
	if err := f.status(wire.NewAdmin(public.Addr().String(), f.keys)); err != nil {
		t.Errorf("a new admin: %v", err)
	}
	if err := f.join(f.options(f.listen("100.20.0.9"), "worker")); err != nil {
		t.Errorf("a real machine, with the one proof that the limit allows: %v", err)
	}
}
