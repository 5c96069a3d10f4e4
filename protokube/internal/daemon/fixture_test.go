package daemon_test

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/store/dir"
	"github.com/keelson/keelson/protokube/internal/bell"
	"github.com/keelson/keelson/protokube/internal/daemon"
	"github.com/keelson/keelson/protokube/internal/etcd"
	"github.com/keelson/keelson/tests/testenv"
)

const uid = "0123456789abcdef"

var errDown = errors.New("injected outage")

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// fakeCloud takes "ID CHALLENGE" for a proof.
type fakeCloud struct {
	down     atomic.Bool
	listings atomic.Int64
	mu       sync.Mutex
	machines map[string]cloud.Machine
}

func newFakeCloud() *fakeCloud { return &fakeCloud{machines: map[string]cloud.Machine{}} }

func (*fakeCloud) Disks() cloud.Disks { return nil }

func (c *fakeCloud) Verify(_ context.Context, proof []byte, challenge string) (cloud.Machine, error) {
	if c.down.Load() {
		return cloud.Machine{}, errDown
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	id, signed, _ := strings.Cut(string(proof), " ")
	m, ok := c.machines[id]
	if !ok || signed != challenge {
		return m, fmt.Errorf("%w: bad signature", cloud.ErrRefused)
	}
	if strings.HasPrefix(id, "warmed") {
		return cloud.Machine{}, cloud.ErrNotInService
	}
	return m, nil
}

func (c *fakeCloud) Machines(context.Context) ([]cloud.Machine, error) {
	defer c.listings.Add(1)
	if c.down.Load() {
		return nil, errDown
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.machines)), nil
}

func (c *fakeCloud) launch(id, group, address string) cloud.Machine {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.machines[id] = cloud.Machine{ID: id, Node: "node-" + id, Group: group, Role: roles()[group], State: cloud.Running, AddressList: iplist.Addresses(address)}
	return c.machines[id]
}

func (c *fakeCloud) terminate(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.machines, id)
}

func roles() map[string]nodeconfig.Role {
	return map[string]nodeconfig.Role{
		"control": nodeconfig.ControlPlane, "api": nodeconfig.APIServer, "nodes": nodeconfig.Worker, "gpu": nodeconfig.Worker,
	}
}

// faultyStore counts calls, and fails them while it is down.
type faultyStore struct {
	store.Store
	down  atomic.Bool
	calls atomic.Int64
}

func (s *faultyStore) Get(ctx context.Context, key string) (io.ReadCloser, store.Version, error) {
	if s.calls.Add(1); s.down.Load() {
		return nil, "", errDown
	}
	return s.Store.Get(ctx, key)
}

func (s *faultyStore) Put(ctx context.Context, key string, body io.Reader, cond store.Condition) (store.Version, error) {
	if s.calls.Add(1); s.down.Load() {
		return "", errDown
	}
	return s.Store.Put(ctx, key, body, cond)
}

// fakeEtcd has always loaded its inputs, and answers admins with its machine's ID.
type fakeEtcd struct {
	machine string
	inputs  func() etcd.Inputs
}

func (fakeEtcd) Run(ctx context.Context) error { <-ctx.Done(); return nil }
func (fakeEtcd) Poke()                         {}
func (fakeEtcd) Status() etcd.Status           { return etcd.Status{} }

func (e fakeEtcd) Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "%q", e.machine) })
}

// cluster is a store and a cloud, with real protokubes on loopback addresses of their own.
type cluster struct {
	t     testing.TB
	dir   string
	state state.Cluster // never down
	store *faultyStore
	cloud *fakeCloud
	// subnet and port are the protokubes'. api hangs up on every caller.
	subnet, port, api string
	log               io.Writer
	lastKeys          atomic.Pointer[pki.Keys]
	// dialer, if set, makes the connections of admins and agents, and adjust changes each protokube's options.
	dialer wire.Dialer
	adjust func(*daemon.Options)
}

func newCluster(t testing.TB) *cluster {
	c := openCluster(t, t.TempDir(), fmt.Sprintf("127.%d.%d.", 1+rand.N(250), rand.N(250)))
	probe := must(net.Listen("tcp", c.subnet+"1:0"))
	_, c.port, _ = net.SplitHostPort(probe.Addr().String())
	probe.Close()
	c.fill()
	return c
}

// fill stores what protokube needs to start.
func (c *cluster) fill() {
	t := c.t
	must(c.state.Record().Put(t.Context(), &state.Record{Version: 1, UID: uid}, store.Condition{}))
	must(c.state.Keys().Put(t.Context(), must(pki.NewKeys("test.k8s.local", time.Now())), store.Condition{}))
	outputs := cloud.Outputs{API: "api.example.com:443", Internal: "192.0.2.2"}
	must(c.state.Outputs().Put(t.Context(), &state.Outputs{Version: 1, Outputs: outputs}, store.Condition{}))
	c.publish(nil)
}

func openCluster(t testing.TB, path, subnet string) *cluster {
	s := must(dir.Open(context.Background(), filepath.Join(path, "store")))
	api := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { api.Close() })
	go func() {
		for conn, err := api.Accept(); err == nil; conn, err = api.Accept() {
			conn.Close()
		}
	}()
	return &cluster{
		t: t, dir: path, state: state.In(s), store: &faultyStore{Store: s}, log: io.Discard,
		cloud: newFakeCloud(), subnet: subnet, api: api.Addr().String(),
	}
}

// publish adds a revision, which new machines get.
func (c *cluster) publish(edit func(*state.Revision)) int {
	return must(c.state.Assignments().Update(context.Background(), func(a *state.Assignments) error {
		a.Version, a.Published, a.Launch = 1, a.Published+1, map[string]int{}
		r := &state.Revision{Version: 1, Number: a.Published, Groups: map[string]state.Group{}, Etcd: []state.EtcdCluster{{Name: "main", Members: map[string]string{"a": "control"}}}}
		for group, role := range roles() {
			config := &nodeconfig.Config{Version: 1, Cluster: "test.k8s.local", Group: group, Role: role, CertificateLifetime: time.Hour}
			config.KubernetesVersion = fmt.Sprint("1.34.", a.Published)
			if role != nodeconfig.Worker {
				config.Control = &nodeconfig.Control{SANs: []string{"kubernetes.default", "100.64.0.1"}}
			}
			r.Groups[group], a.Launch[group] = state.Group{Config: config}, a.Published
		}
		if edit != nil {
			edit(r)
		}
		_, err := c.state.Revision(r.Number).Put(context.Background(), r, store.Condition{Absent: true})
		return err
	})).Published
}

func (c *cluster) assign(target wire.Target, ids ...string) {
	must(c.state.Assignments().Update(context.Background(), func(a *state.Assignments) error {
		a.Targets = map[string]wire.Target{}
		for _, id := range ids {
			a.Targets[id] = target
		}
		return nil
	}))
}

func (c *cluster) keys() *pki.Keys {
	// The keys that were read last stand in while a test has damaged the store's.
	if keys, _, err := c.state.Keys().Get(context.Background()); err == nil || c.lastKeys.Load() == nil {
		c.lastKeys.Store(must(keys, err))
	}
	return c.lastKeys.Load()
}

type protokube struct {
	*daemon.Daemon
	id, address, dir string
	etcd             fakeEtcd
	admin            *wire.Admin
	stop             func()
}

// start runs the nth protokube, with the disk that it had if it ran before.
func (c *cluster) start(n int) *protokube {
	p := c.launch(n)
	testenv.Eventually(c.t, func() error { _, err := p.admin.Status(context.Background()); return err })
	return p
}

// launch is start without the wait until it serves.
func (c *cluster) launch(n int) *protokube {
	self := c.cloud.launch(fmt.Sprint("cp", n), "control", fmt.Sprint(c.subnet, n))
	p := &protokube{id: self.ID, address: net.JoinHostPort(self.Address, c.port), dir: filepath.Join(c.dir, self.ID)}
	ctx, cancel := context.WithCancel(context.Background())
	options := daemon.Options{
		UID: uid, Self: self, State: state.ForControlPlane(c.store), Cloud: c.cloud, Dir: p.dir, Address: p.address, API: c.api,
		Etcd: func(inputs func() etcd.Inputs, _ *bell.Watch) daemon.Etcd {
			p.etcd = fakeEtcd{self.ID, inputs}
			return p.etcd
		},
		Log: slog.New(slog.NewTextHandler(c.log, nil)),
	}
	if c.adjust != nil {
		c.adjust(&options)
	}
	p.Daemon = must(daemon.New(ctx, options))
	ended := make(chan error, 1)
	go func() { ended <- p.Run(ctx) }()
	p.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			c.t.Error(err)
		}
	})
	c.t.Cleanup(p.stop)
	p.admin = wire.NewAdminThrough(c.dialer, p.address, c.keys())
	return p
}

// options are those of an honest nodeup with a new key.
func (c *cluster) options(p *protokube, id string) wire.AgentOptions {
	o := wire.AgentOptions{
		Address: p.address, Dialer: c.dialer, UID: uid, MachineID: id, Key: must(pki.NewKey()), CA: c.keys().Bundle(pki.Wire),
		Prove: func(_ context.Context, challenge string) ([]byte, error) { return []byte(id + " " + challenge), nil },
	}
	if id == p.id {
		o.LocalSecret = func() ([]byte, error) { return os.ReadFile(filepath.Join(p.dir, "local-secret")) }
	}
	return o
}

type machine struct {
	*wire.Agent
	options wire.AgentOptions
}

// join launches a machine, unless it is the protokube's own, and joins it.
func (c *cluster) join(p *protokube, id, group string) machine {
	if id != p.id {
		c.cloud.launch(id, group, "10.0.0.9")
	}
	o := c.options(p, id)
	m := machine{must(wire.NewAgent(o)), o}
	must(m.Join(context.Background()))
	return m
}

// via returns the same machine as a client of another protokube, or of the same one afresh.
func (m machine) via(p *protokube) machine {
	m.options.Address = p.address
	return machine{must(wire.NewAgent(m.options)), m.options}
}

// watch returns the machine's events. The channel is closed when the watch ends.
func (m machine) watch(ctx context.Context) <-chan wire.Event {
	events := make(chan wire.Event, 100)
	go func() {
		defer close(events)
		_ = m.Watch(ctx, func(e wire.Event) { events <- e })
	}()
	return events
}

func (m machine) certificate(name string) ([]byte, error) {
	issued, err := m.Certificates(context.Background(), 0, map[string]crypto.PublicKey{name: m.options.Key.Public()})
	return issued[name], err
}
