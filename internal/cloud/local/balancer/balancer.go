// Package balancer is the local cloud's TCP load balancer for one port.
package balancer

import (
	"context"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/protocol/relay"
)

const (
	checkDown    = 150 * time.Millisecond // between checks of a backend that is down
	checkUp      = 2 * time.Second
	checkTimeout = 5 * time.Second
	dialTimeout  = 2 * time.Second
	// hold is how long a connection waits for a healthy backend. After that any backend that
	// accepts it will do, as with the clouds' balancers, so that its own error is seen.
	hold = 2 * time.Second
)

// Balancer forwards connections to healthy backends. Set its fields before use.
type Balancer struct {
	// Path is fetched over TLS from each backend, which is healthy while it answers 200. Without it, to connect is enough.
	Path string
	// Dial connects to a backend.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	mu       sync.Mutex
	backends []*backend
	arrived  chan struct{} // closed when a backend turns healthy
}

type backend struct {
	address netip.AddrPort
	ctx     context.Context // ends when it is removed
	remove  context.CancelFunc
	recheck chan struct{}
	healthy bool
}

// Set replaces the backends. Connections to one that is left out are closed.
func (b *Balancer) Set(addresses []netip.AddrPort) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.backends = slices.DeleteFunc(b.backends, func(old *backend) bool {
		if slices.Contains(addresses, old.address) {
			return false
		}
		old.remove()
		return true
	})
	for _, address := range addresses {
		if !slices.ContainsFunc(b.backends, func(old *backend) bool { return old.address == address }) {
			added := &backend{address: address, recheck: make(chan struct{}, 1)}
			added.ctx, added.remove = context.WithCancel(context.Background())
			b.backends = append(b.backends, added)
			go b.watch(added)
		}
	}
}

func (b *Balancer) watch(target *backend) {
	// Like a cloud's, the check sends nothing secret and knows no CA.
	transport := &http.Transport{DialContext: b.Dial, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // See above.
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: transport, Timeout: checkTimeout}
	for {
		healthy, pause := b.check(client, target), checkDown
		if b.mark(target, healthy); healthy {
			pause = checkUp
		}
		select {
		case <-target.ctx.Done():
			return
		case <-target.recheck:
			transport.CloseIdleConnections()
		case <-time.After(pause):
		}
	}
}

func (b *Balancer) check(client *http.Client, target *backend) bool {
	if b.Path == "" {
		ctx, cancel := context.WithTimeout(target.ctx, checkTimeout)
		defer cancel()
		conn, err := b.Dial(ctx, "tcp", target.address.String())
		return err == nil && conn.Close() == nil
	}
	req, err := http.NewRequestWithContext(target.ctx, http.MethodGet, "https://"+target.address.String()+b.Path, nil)
	if err != nil {
		return false
	}
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10) // So that the connection is used again.
	return resp.StatusCode == http.StatusOK
}

func (b *Balancer) mark(target *backend, healthy bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if target.healthy = healthy; healthy && b.arrived != nil {
		close(b.arrived)
		b.arrived = nil
	}
}

// Serve forwards a listener's connections until it is closed. It refuses those of a backend:
// clouds do not hairpin, and what depends on it should fail here too.
func (b *Balancer) Serve(listener net.Listener) {
	relay.Accept(listener, func(client *net.TCPConn) {
		source := client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
		all, _ := b.pick(true)
		if slices.ContainsFunc(all, func(target *backend) bool { return target.address.Addr() == source }) {
			return
		}
		if target, server := b.connect(); server != nil {
			relay.Splice(target.ctx, client, server)
		}
	})
}

func (b *Balancer) connect() (*backend, net.Conn) {
	expired := time.After(hold)
	for desperate := false; ; {
		targets, arrived := b.pick(desperate)
		for _, target := range targets {
			ctx, cancel := context.WithTimeout(target.ctx, dialTimeout)
			conn, err := b.Dial(ctx, "tcp", target.address.String())
			cancel()
			if err == nil {
				return target, conn
			}
			b.mark(target, false)
			select {
			case target.recheck <- struct{}{}:
			default:
			}
		}
		if desperate {
			return nil, nil
		}
		select {
		case <-arrived:
		case <-expired:
			desperate = true
		}
	}
}

// pick returns the healthy backends, or all, in random order, and when to look again.
func (b *Balancer) pick(all bool) ([]*backend, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	targets := slices.DeleteFunc(slices.Clone(b.backends), func(target *backend) bool { return !all && !target.healthy })
	rand.Shuffle(len(targets), func(i, j int) { targets[i], targets[j] = targets[j], targets[i] })
	if b.arrived == nil {
		b.arrived = make(chan struct{})
	}
	return targets, b.arrived
}
