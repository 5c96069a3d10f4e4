package access

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/wait"
)

const (
	// answerTime is how long a new connection may be silent before the cloud is asked about the control plane.
	answerTime = 250 * time.Millisecond
	// powerTimeout bounds that question, and its answer is used for as long.
	powerTimeout = 5 * time.Second
)

var errOff = errors.New("every control-plane machine is stopped")

// power ends the wait for a control plane that the cloud knows to be off. A balancer without targets accepts or drops
// connections, so each caller would otherwise wait for its whole timeout, and client-go would then try ten times more.
type power struct {
	groups func(context.Context) ([]cloud.GroupStatus, error)
	// last holds the one verdict, except while the cloud is being asked.
	last chan verdict
}

type verdict struct {
	off bool
	at  time.Time
}

func newPower(groups func(context.Context) ([]cloud.GroupStatus, error)) *power {
	p := &power{groups: groups, last: make(chan verdict, 1)}
	p.last <- verdict{}
	return p
}

// groups lists a cluster's machines. It opens the cluster anew, since a connection may outlast a hold of the lock.
func (e Env) groups(ctx context.Context, record *state.Record) ([]cloud.GroupStatus, error) {
	e.Progress = io.Discard
	infra, err := e.With(record).Infra(ctx)
	if err != nil {
		return nil, err
	}
	return infra.Groups(ctx)
}

// off is false if the cloud does not answer.
func (p *power) off(ctx context.Context) bool {
	v := <-p.last
	if time.Since(v.at) > powerTimeout {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), powerTimeout)
		defer cancel()
		groups, err := p.groups(ctx)
		v = verdict{err == nil && controlPlaneStopped(groups), time.Now()}
	}
	p.last <- v
	return v.off
}

func controlPlaneStopped(groups []cloud.GroupStatus) (stopped bool) {
	for _, g := range groups {
		for _, m := range g.Machines {
			if g.Role == nodeconfig.ControlPlane {
				if m.State != cloud.Stopped {
					return false
				}
				stopped = true
			}
		}
	}
	return stopped
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// DialContext implements wire.Dialer.
func (d dialFunc) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return d(ctx, network, address)
}

// guard makes a dial, and the first read after it, fail with errOff. A connection that is answered costs no call to the cloud.
func (p *power) guard(dial dialFunc) dialFunc {
	if p == nil {
		return dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		silent, settle := context.WithCancel(context.WithoutCancel(ctx))
		dialing, giveUp := context.WithCancel(ctx)
		defer giveUp()
		dialed := make(chan net.Conn, 1)
		go func() {
			if wait.Sleep(silent, answerTime) && p.off(silent) && silent.Err() == nil {
				giveUp()
				if conn := <-dialed; conn != nil {
					_ = conn.Close()
				}
			}
		}()
		explain := func(err error) error {
			if settle(); err != nil && p.off(silent) {
				return errOff
			}
			return err
		}
		conn, err := dial(dialing, network, address)
		if dialed <- conn; err != nil {
			return nil, explain(err)
		}
		return &unanswered{Conn: conn, explain: explain}, nil
	}
}

// unanswered passes the outcome of a connection's first read through explain.
type unanswered struct {
	net.Conn
	explain func(error) error
	read    atomic.Bool
}

func (u *unanswered) Read(p []byte) (int, error) {
	n, err := u.Conn.Read(p)
	if !u.read.Swap(true) {
		err = u.explain(err)
	}
	return n, err
}

// Close does not complain that guard was first, since TLS would add that to errOff.
func (u *unanswered) Close() error {
	if err := u.Conn.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
