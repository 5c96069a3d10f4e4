package daemon_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/offsite"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/pkg/spec"
	"github.com/keelson/keelson/protokube/internal/backup"
	"github.com/keelson/keelson/protokube/internal/bell"
	"github.com/keelson/keelson/protokube/internal/daemon"
	"github.com/keelson/keelson/protokube/internal/etcd"
	"github.com/keelson/keelson/tests/testenv/memory"
)

// meter is one machine's way to the bucket. While it is cut, calls hang.
type meter struct {
	store.Store
	cut atomic.Bool

	mu    sync.Mutex
	calls map[call]int
}

type call struct{ kind, key string }

func (m *meter) note(ctx context.Context, kind, key string) error {
	if m.cut.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	if ext := path.Ext(key); ext != "" && strings.Contains(key, state.BackupsPrefix) {
		key = path.Dir(key) + "/*" + ext
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.calls[call{kind, key}]++
	return nil
}

// take returns the calls since it was last called.
func (m *meter) take() (calls map[call]int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	calls, m.calls = m.calls, map[call]int{}
	return calls
}

func (m *meter) Get(ctx context.Context, key string) (io.ReadCloser, store.Version, error) {
	if err := m.note(ctx, "get", key); err != nil {
		return nil, "", err
	}
	return m.Store.Get(ctx, key)
}

func (m *meter) Put(ctx context.Context, key string, body io.Reader, cond store.Condition) (store.Version, error) {
	if err := m.note(ctx, "put", key); err != nil {
		return "", err
	}
	return m.Store.Put(ctx, key, body, cond)
}

func (m *meter) List(ctx context.Context, prefix string) ([]store.Entry, error) {
	if err := m.note(ctx, "list", prefix); err != nil {
		return nil, err
	}
	return m.Store.List(ctx, prefix)
}

func (m *meter) Delete(ctx context.Context, key string) error {
	if err := m.note(ctx, "delete", key); err != nil {
		return err
	}
	return m.Store.Delete(ctx, key)
}

// restingEtcd makes the calls to the store of a manager whose two members are well: it is the real one
// without members, and their real schedulers of backups.
type restingEtcd struct {
	*etcd.Manager
	state   state.Cluster
	changes *bell.Watch
	leads   bool
}

func (e restingEtcd) Run(ctx context.Context) error {
	var members sync.WaitGroup
	defer members.Wait()
	for _, name := range []string{"main", "events"} {
		backups := &backup.Scheduler{State: e.state, Bell: e.changes, Backups: e.state.Backups(uid, name)}
		backups.Source = func(_ context.Context, b *state.Backup) (io.ReadCloser, error) {
			b.ID.Generation, b.Revision = 1, 7
			sum := sha256.Sum256(nil)
			return io.NopCloser(bytes.NewReader(sum[:])), nil
		}
		members.Go(func() {
			for wait.Sleep(ctx, time.Second) {
				_ = backups.Tick(ctx, state.EtcdCluster{}, 1, e.leads)
			}
		})
	}
	return e.Manager.Run(ctx)
}

func (restingEtcd) Status() etcd.Status {
	now := time.Now()
	member := report.EtcdMember{Name: "a", Healthy: true, Revision: now.Unix(), Size: now.Unix()}
	return etcd.Status{Etcd: []report.Etcd{{Cluster: "main", Quorum: true, LastQuorum: now, Room: new(now.Unix()), Members: []report.EtcdMember{member}}}}
}

// idleCluster runs under synctest. It has all that makes protokube use the store: a user, autoRepair and off-site backups.
type idleCluster struct {
	*cluster
	bucket, second memory.Store
	network        memory.Network
	servers        []*protokube
	meters         map[string]*meter
	// worker is on the last protokube, and reports workerPhase.
	worker      machine
	events      <-chan wire.Event
	workerPhase atomic.Value
	// revoked is set once the API has been asked to remove the user's account.
	revoked atomic.Bool
}

// newIdleCluster returns once its protokubes have had nothing to do for minutes. The first leads.
func newIdleCluster(t *testing.T, protokubes int) *idleCluster {
	ctx := t.Context()
	c := &idleCluster{meters: map[string]*meter{}}
	c.cluster = &cluster{
		t: t, dir: t.TempDir(), state: state.In(&c.bucket), log: io.Discard, cloud: newFakeCloud(),
		subnet: "10.0.0.", port: "3988", api: "127.0.0.1:443", dialer: memory.Host{Network: &c.network}, adjust: c.connect,
	}
	t.Cleanup(func() { time.Sleep(5 * time.Minute) }) // for idle connections to close
	c.fill()
	c.addSecret(wire.SecretDockerConfig, "first")
	users := map[string]state.User{"ci": {Name: "ci", Account: "ci-1", Expires: time.Now().AddDate(1, 0, 0)}}
	must(c.state.Users().Put(ctx, &state.Users{Version: state.Format, Users: users}, store.Condition{}))
	recipient := must(age.GenerateHybridIdentity()).Recipient().String()
	c.publish(func(r *state.Revision) {
		r.Cluster = &spec.Cluster{Metadata: spec.Metadata{Name: "test.k8s.local"}}
		r.Cluster.Spec.OffsiteBackups = spec.OffsiteBackups{Store: "s3://second", Recipients: []string{recipient}}
		nodes := r.Groups["nodes"]
		nodes.Role, nodes.Spec = nodeconfig.Worker, &spec.InstanceGroup{}
		nodes.Spec.Spec.AutoRepair, nodes.Spec.Spec.AutoRepairAfter = true, spec.Duration(10*time.Minute)
		if r.Groups["nodes"] = nodes; !nodes.AutoRepaired() {
			t.Fatal("the workers are not repaired")
		}
	})
	c.serveAPI()
	for n := range protokubes {
		c.add(n + 1)
	}
	c.workerPhase.Store(report.Ready)
	c.worker = c.join(c.servers[protokubes-1], "w", "nodes")
	t.Cleanup(c.worker.Close)
	c.events = c.worker.watch(ctx)
	<-c.events
	go func() {
		for more := true; more; more = wait.Sleep(ctx, 10*time.Second) {
			_ = c.worker.Report(ctx, report.Machine{Version: 1, Time: time.Now(), Phase: c.workerPhase.Load().(report.Phase), LastGood: 2, BootID: "boot"})
		}
	}()
	time.Sleep(5 * time.Minute)
	return c
}

func (c *idleCluster) add(n int) *protokube {
	p := c.start(n)
	c.join(p, p.id, "control").Close()
	c.t.Cleanup(p.admin.Close)
	c.servers = append(c.servers, p)
	return p
}

func (c *idleCluster) connect(o *daemon.Options) {
	c.meters[o.Self.ID] = &meter{Store: &c.bucket, calls: map[call]int{}}
	o.State, o.Network = state.ForControlPlane(c.meters[o.Self.ID]), memory.Host{Network: &c.network, Address: o.Self.Address}
	o.OpenOffsite = func(context.Context, string, *offsite.Credentials) (store.Store, error) { return &c.second, nil }
	o.Etcd = func(inputs func() etcd.Inputs, changes *bell.Watch) daemon.Etcd {
		manager := etcd.NewManager(etcd.Options{
			State: o.State, Bell: changes, Self: o.Self, UID: uid, Dir: filepath.Join(o.Dir, "etcd"), Inputs: inputs, Log: o.Log,
		})
		return restingEtcd{manager, o.State, changes, o.Self.ID == "cp1"}
	}
}

// serveAPI runs a Kubernetes API that has the worker's Node and the user's account, and in which nothing happens.
func (c *idleCluster) serveAPI() {
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-w"}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	leaf := pki.Leaf{CommonName: "api", Names: []string{"127.0.0.1"}, Server: true, Lifetime: 24 * time.Hour}
	cert := must(must(c.keys().Primary(pki.Kubernetes).Authority()).Credential(leaf, time.Now()))
	server := &http.Server{TLSConfig: &tls.Config{Certificates: []tls.Certificate{*cert}}, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		out := json.NewEncoder(w)
		switch name := path.Base(r.URL.Path); {
		case r.URL.Query().Has("watch"):
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		case name == "nodes":
			_ = out.Encode(corev1.NodeList{Items: []corev1.Node{node}})
		case name == "serviceaccounts":
			_ = out.Encode(corev1.ServiceAccountList{Items: []corev1.ServiceAccount{{ObjectMeta: metav1.ObjectMeta{Name: "ci-1"}}}})
		default:
			c.revoked.CompareAndSwap(false, name == "ci-1" && r.Method == http.MethodDelete)
			fmt.Fprint(w, "{}")
		}
	})
	listener := must(memory.Host{Network: &c.network}.Listen(c.t.Context(), "tcp", c.api))
	go func() { _ = server.ServeTLS(listener, "", "") }()
	c.t.Cleanup(func() { server.Close() })
}

// leader returns the machine that the store's lease names.
func (c *idleCluster) leader() string {
	lease, _, err := c.state.Leader().Get(c.t.Context())
	return must(lease, err).Holder
}

// within returns how long it took for done to hold, and fails the test if that was longer than the limit.
func (c *idleCluster) within(limit time.Duration, what string, done func() bool) time.Duration {
	c.t.Helper()
	start := time.Now()
	for ; !done(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > limit {
			c.t.Fatalf("%s took more than %s", what, limit)
		}
	}
	return time.Since(start)
}

func describe(calls map[call]int) (text string) {
	for _, k := range slices.SortedFunc(maps.Keys(calls), func(a, b call) int { return calls[b] - calls[a] }) {
		text += fmt.Sprintf("\n%6d %s %s", calls[k], k.kind, k.key)
	}
	return text
}
