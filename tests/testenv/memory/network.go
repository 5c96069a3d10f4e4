package memory

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/test/bufconn"
)

const dialTimeout = 3 * time.Second

// Network joins hosts. The zero value has none.
type Network struct {
	listeners sync.Map // of *bufconn.Listener, by address and port
	cut       sync.Map // by address
}

// Cut makes all that is sent to or from an address vanish, as when its machine loses power.
func (n *Network) Cut(address string) { n.cut.Store(address, true) }

func (n *Network) isCut(address string) bool {
	_, cut := n.cut.Load(address)
	return cut
}

// Host is the network as the machine with an address has it.
type Host struct {
	Network *Network
	Address string
}

// Listen is that of a net.ListenConfig. Every caller seems to come from loopback.
func (h Host) Listen(_ context.Context, _, address string) (net.Listener, error) {
	l := bufconn.Listen(256 << 10)
	h.Network.listeners.Store(address, l)
	return listener{l, h}, nil
}

// DialContext is that of a net.Dialer.
func (h Host) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if to, _, _ := net.SplitHostPort(address); h.Network.isCut(to) || h.Network.isCut(h.Address) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	found, _ := h.Network.listeners.Load(address)
	if l, ok := found.(*bufconn.Listener); ok {
		if made, err := l.DialContext(ctx); err == nil {
			return conn{made, h}, nil
		}
	}
	return nil, fmt.Errorf("dial %s: %w", address, syscall.ECONNREFUSED)
}

type listener struct {
	net.Listener
	host Host
}

func (l listener) Accept() (net.Conn, error) {
	made, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return conn{made, l.host}, nil
}

type conn struct {
	net.Conn
	host Host
}

func (conn) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort("127.0.0.1:1"))
}

func (c conn) Write(p []byte) (int, error) {
	if c.host.Network.isCut(c.host.Address) {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c conn) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || !c.host.Network.isCut(c.host.Address) {
			return n, err
		}
	}
}
