package etcd

import (
	"context"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/protocol/relay"
	"github.com/keelson/keelson/internal/release/versions"
	"github.com/keelson/keelson/internal/wait"
)

const (
	// holdTimeout is how long a connection waits for a member that is moving here. gRPC waits as long for its handshake.
	holdTimeout = 20 * time.Second
	holdPause   = 25 * time.Millisecond
)

// loan answers on a member's loopback port while another machine still holds the volume, and passes each connection on,
// unread, to wherever the member is. So a replacement's API server runs before the old machine goes, and its calls
// only wait while the volume moves.
type loan struct {
	mu       sync.Mutex
	listener net.Listener
	// holder is the member's address, or empty while it has none. life is that of the connections to it.
	holder string
	life   context.Context
	cut    context.CancelFunc
	// broke is when a holder first refused a connection.
	broke time.Time
}

// borrow opens or ends the loan, after a look at the volume. It must have ended before etcd starts.
func (p *pass) borrow(ctx context.Context, mounted bool) {
	self, holder := p.manager.opts.Self, p.volume.HolderAddress
	if mounted || p.volume.Holder == self.ID {
		p.loan.close()
		holder = self.Address
	} else if holder != "" && !p.loan.isOpen() && p.mayBorrow(ctx, holder) {
		if err := p.loan.open(ctx, p.clientPort(), p.wake); err != nil {
			p.log.Warn("the API server waits until the volume is here", "error", err)
		}
	}
	p.loan.follow(ctx, holder)
}

// mayBorrow keeps an API server of a new minor version from writing while the roll can still be undone.
func (p *pass) mayBorrow(ctx context.Context, holder string) bool {
	if p.manager.opts.Disks == nil || p.now.shared || p.in.APIVersion == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, restPeriod)
	defer cancel()
	theirs, err := p.in.APIVersion(ctx, holder)
	return err == nil && versions.Minor(theirs) == versions.Minor(p.in.Config.KubernetesVersion)
}

// open fires hurry when the holder stops answering.
func (l *loan) open(ctx context.Context, port int, hurry wait.Trigger) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listener = listener
	go relay.Accept(listener, func(client *net.TCPConn) {
		for began := time.Now(); time.Since(began) < holdTimeout && ctx.Err() == nil; wait.Sleep(ctx, holdPause) {
			if server, life := l.dial(port, hurry); server != nil {
				relay.Splice(life, client, server)
				return
			}
		}
	})
	return nil
}

func (l *loan) dial(port int, hurry wait.Trigger) (net.Conn, context.Context) {
	l.mu.Lock()
	holder, life := l.holder, l.life
	l.mu.Unlock()
	if holder == "" {
		return nil, nil
	}
	dialer := net.Dialer{Timeout: restPeriod}
	server, err := dialer.DialContext(life, "tcp", net.JoinHostPort(holder, strconv.Itoa(port)))
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.broke = time.Time{}
	} else if l.broke.IsZero() {
		l.broke = time.Now()
		hurry.Fire()
	}
	return server, life
}

// follow ends the connections to a former holder, which may have lost its power and say nothing.
func (l *loan) follow(ctx context.Context, holder string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if holder == l.holder {
		return
	}
	if l.cut != nil {
		l.cut()
	}
	l.holder = holder
	l.life, l.cut = context.WithCancel(ctx)
}

// close frees the port. Connections that wait go to this machine's own member, and last until either side ends them.
func (l *loan) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listener != nil {
		_ = l.listener.Close()
		l.listener = nil
	}
}

func (l *loan) isOpen() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.listener != nil
}

// isHolding reports whether connections have just begun to wait for the member.
func (l *loan) isHolding() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.listener != nil && time.Since(l.broke) < holdTimeout
}

// waitingSince starts a wait anew when the holder has gone, so that the volume is asked for often just then.
func (l *loan) waitingSince(since time.Time) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.broke.After(since) {
		return l.broke
	}
	return since
}
