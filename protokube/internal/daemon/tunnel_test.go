package daemon_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"syscall"
	"testing"
)

// A process may not be allowed a socket for each of 20,000 agents. Those that do not fit share one, as streams of HTTP/2,
// inside which they speak TLS like the others. That costs protokube's process more memory than sockets would.

// socketsForAgents is how many agents can have their own socket.
func socketsForAgents() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		panic(err)
	}
	return int(min(limit.Cur, 1<<20)) - 100
}

func cleartextHTTP2() *http.Protocols {
	p := new(http.Protocols)
	p.SetUnencryptedHTTP2(true)
	return p
}

// tunnelDialer makes connections through the tunnel at an address.
type tunnelDialer struct {
	address   string
	transport *http.Transport
}

func newTunnelDialer(address string) tunnelDialer {
	return tunnelDialer{address, &http.Transport{Protocols: cleartextHTTP2(), MaxConnsPerHost: 1}}
}

func (d tunnelDialer) DialContext(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	resp, err := d.transport.RoundTrip(must(http.NewRequest(http.MethodPost, "http://"+d.address, far)))
	if err != nil {
		return nil, err
	}
	go func() {
		defer far.Close()
		defer resp.Body.Close()
		_, _ = io.Copy(far, resp.Body)
	}()
	return near, nil
}

// tunnelNetwork is the machine's network, but its listener also accepts what comes through a tunnel at an address.
type tunnelNetwork struct {
	*net.Dialer
	t       testing.TB
	address string
}

func (n tunnelNetwork) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	l := &tunnelListener{must((&net.ListenConfig{KeepAlive: -1}).Listen(ctx, network, address)), make(chan accepted), ctx.Done()}
	tunnel := &http.Server{Addr: n.address, Handler: l, Protocols: cleartextHTTP2(), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 1 << 20}}
	go func() { _ = tunnel.ListenAndServe() }()
	n.t.Cleanup(func() { tunnel.Close() })
	go func() {
		for ctx.Err() == nil {
			l.offer(l.Listener.Accept())
		}
	}()
	return l, nil
}

type accepted struct {
	conn net.Conn
	err  error
}

type tunnelListener struct {
	net.Listener
	next chan accepted
	done <-chan struct{}
}

func (l *tunnelListener) offer(conn net.Conn, err error) {
	select {
	case l.next <- accepted{conn, err}:
	case <-l.done:
	}
}

func (l *tunnelListener) Accept() (net.Conn, error) {
	select {
	case a := <-l.next:
		return a.conn, a.err
	case <-l.done:
		return nil, net.ErrClosed
	}
}

func (l *tunnelListener) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	near, far := net.Pipe()
	var inward sync.WaitGroup
	defer inward.Wait()
	defer r.Body.Close()
	defer far.Close()
	inward.Go(func() {
		defer far.Close()
		_, _ = io.CopyBuffer(far, r.Body, make([]byte, 2<<10))
	})
	l.offer(near, nil)
	for data := make([]byte, 2<<10); http.NewResponseController(w).Flush() == nil; {
		n, err := far.Read(data)
		if _, _ = w.Write(data[:n]); err != nil {
			return
		}
	}
}
