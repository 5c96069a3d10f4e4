package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/internal/report"
	"github.com/keelson/keelson/internal/versioned"
	"github.com/keelson/keelson/internal/wire"
	"github.com/keelson/keelson/nodeup/internal/record"
)

const (
	// callTimeout bounds a call to protokube, the store or the metadata service.
	callTimeout = 20 * time.Second
	maxJoinFile = 1 << 20
)

// identify asks the cloud at every start, since a stopped machine may come back with another address.
func (a *Agent) identify(ctx context.Context) {
	began := a.Host.Now()
	a.persist(ctx, troubleMetadata, func() error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		self, err := a.Metadata.Self(ctx)
		if err != nil {
			return fmt.Errorf("read the machine's metadata: %w", err)
		}
		a.update(func(r *record.Record) { r.Self = self })
		a.step("metadata", began)
		return nil
	})
}

func (a *Agent) awaitNotice(ctx context.Context) {
	for ctx.Err() == nil {
		if notice, err := a.Metadata.Notice(ctx); err == nil {
			a.Log.Warn("the cloud will take this machine", "kind", notice.Kind, "deadline", notice.Deadline)
			a.board.edit(func(b *shown) { b.notice = &notice })
			poke(a.resend)
			return
		}
		wait(ctx, nil, 5*time.Second)
	}
}

// connection is the link's own state.
type connection struct {
	client   Protokube
	address  string
	commands sync.WaitGroup
	slots    chan struct{} // one for each running command
}

// link holds the watch open.
func (a *Agent) link(ctx context.Context) {
	c := &connection{slots: make(chan struct{}, maxCommands)}
	defer c.commands.Wait()
	a.await(ctx, func(r record.Record) bool { return r.Self.ID != "" })
	began, failing := a.Host.Now(), time.Now()
	for lookUp := false; ctx.Err() == nil; wait(ctx, nil, retryAfter(failing)) {
		err := a.join(ctx, c, lookUp)
		if err == nil {
			a.step("join", began)
			var first sync.Once
			err = c.client.Watch(ctx, func(event wire.Event) {
				first.Do(func() { a.setTrouble(troubleLink, nil); a.board.edit(func(b *shown) { b.reportOwed = true }) })
				a.handle(ctx, c, event)
				failing = time.Time{}
			})
			if failing.IsZero() {
				failing = time.Now()
			}
		}
		if ctx.Err() == nil {
			a.setTrouble(troubleLink, err)
		}
		// After a rotation, or a new balancer, only the store can say where to go.
		lookUp = errors.Is(err, wire.ErrUntrusted) || errors.Is(err, wire.ErrUnreachable) && time.Since(failing) > time.Minute
	}
}

func (a *Agent) join(ctx context.Context, c *connection, lookUp bool) error {
	local := a.Boot.Role == nodeconfig.ControlPlane
	known := func(r record.Record) bool { return r.CA != "" && (local || r.Balancer != "") }
	if lookUp || !known(a.record.Get()) {
		err := a.readJoinFile(ctx)
		if !known(a.record.Get()) {
			return cmp.Or(err, errors.New("the control plane's balancer does not exist yet"))
		}
	}
	r := a.record.Get()
	options := wire.AgentOptions{UID: a.Boot.UID, MachineID: r.Self.ID, Key: a.key, Prove: a.Metadata.Prove}
	if local {
		r.Balancer = "127.0.0.1"
		options.LocalSecret = func() ([]byte, error) { return os.ReadFile(a.Host.Path(wire.LocalSecretPath)) }
	}
	if options.Address = net.JoinHostPort(r.Balancer, strconv.Itoa(nodeconfig.ProtokubePort)); options.Address != c.address {
		client, err := a.Dial(options)
		if err != nil {
			return err
		}
		c.client, c.address = client, options.Address
	}
	client := c.client
	client.SetCA([]byte(r.CA))
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	joined, err := client.Join(call)
	if err != nil {
		return err
	}
	a.update(func(r *record.Record) {
		r.Identity = joined.Identity
		absorb(r, wire.Event{Target: &joined.Target, Trust: &joined.Trust, Balancer: joined.Balancer})
	})
	a.client.Store(&client)
	a.changes.send()
	return nil
}

func (a *Agent) readJoinFile(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("read %s from the store: %w", nodeconfig.JoinFile, err)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, a.Boot.AssetsURL+nodeconfig.JoinFile, nil)
	if err != nil {
		return err
	}
	if err := a.Metadata.Authorize(req); err != nil {
		return err
	}
	resp, err := a.fetcher.Client.Transport.RoundTrip(req) // A redirect must not carry the credentials away.
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("HTTP %s", resp.Status)
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxJoinFile))
	if err != nil {
		return err
	}
	var join nodeconfig.Join
	if err := versioned.Decode(data, nodeconfig.Version, &join); err != nil {
		return err
	}
	a.update(func(r *record.Record) { r.CA, r.Balancer = join.CA, cmp.Or(join.Balancer, r.Balancer) })
	return nil
}

func (a *Agent) handle(ctx context.Context, c *connection, event wire.Event) {
	a.update(func(r *record.Record) { absorb(r, event) })
	if event.Routes != nil {
		a.updateRoutes(*event.Routes)
	}
	if event.Command != nil {
		a.startCommand(ctx, c, *event.Command)
	}
	poke(a.resend)
}

func absorb(r *record.Record, event wire.Event) {
	if event.Target != nil && event.Target.Revision > 0 {
		r.Revision.Target = *event.Target
	}
	if event.Trust != nil && event.Trust.Serial >= r.Trust.Serial {
		r.Trust, r.CA = *event.Trust, cmp.Or(event.Trust.Bundles[pki.Wire], r.CA)
	}
	r.Balancer = cmp.Or(event.Balancer, r.Balancer)
}

func (a *Agent) updateRoutes(delta wire.Routes) {
	old, byNode := a.routes.Load().Table, map[string]wire.Route{}
	if !delta.Full {
		for _, route := range old {
			byNode[route.Node] = route
		}
	}
	for _, node := range delta.Removed {
		delete(byNode, node)
	}
	for _, route := range delta.Set {
		byNode[route.Node] = route
	}
	table := slices.AppendSeq([]wire.Route{}, maps.Values(byNode))
	slices.SortFunc(table, func(a, b wire.Route) int { return strings.Compare(a.Node, b.Node) })
	if old != nil && slices.Equal(table, old) {
		return
	}
	a.routes.Store(&record.Routes{Table: table})
	a.changes.send()
	a.setTrouble(troubleRoutes, report.Because(report.AgentFailed, record.WriteRoutes(a.Host, table)))
}

// transport follows the proxy of the config whose assets are being fetched.
func (a *Agent) transport() http.RoundTripper {
	if a.Transport != nil {
		return a.Transport
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.Proxy = func(req *http.Request) (*url.URL, error) {
		proxy := a.proxy.Load()
		if proxy == nil {
			return http.ProxyFromEnvironment(req)
		}
		config := httpproxy.Config{HTTPProxy: proxy.URL, HTTPSProxy: proxy.URL, NoProxy: strings.Join(proxy.NoProxy, ",")}
		return config.ProxyFunc()(req.URL)
	}
	return transport
}
