package access

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/keelson/keelson/internal/protocol/iplist"
)

// hostTimeout is how long one control-plane machine gets to accept a connection.
const hostTimeout = 2 * time.Second

// dialAny connects to one of the hosts, at the port of an address.
func dialAny(ctx context.Context, hosts iplist.List, address string) (net.Conn, error) {
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	var addresses []string
	for _, host := range hosts.All() {
		addresses = append(addresses, net.JoinHostPort(host, port))
	}
	return dialFirst(ctx, addresses, (&net.Dialer{Timeout: hostTimeout}).DialContext)
}

// dialFirst returns the first connection that is accepted. It dials each address once the one before has failed, or has been silent for answerTime.
func dialFirst(ctx context.Context, addresses []string, dial dialFunc) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		conn net.Conn
		err  error
	}
	ended, over := make(chan attempt), make(chan struct{})
	defer close(over)
	errs := []error{errors.New("no control-plane machine answers")}
	for next := 0; len(errs) <= len(addresses); next++ {
		var silent <-chan time.Time
		if next < len(addresses) {
			silent = time.After(answerTime)
			go func() {
				conn, err := dial(ctx, "tcp", addresses[next])
				select {
				case ended <- attempt{conn, err}:
				case <-over:
					if err == nil {
						_ = conn.Close()
					}
				}
			}()
		}
		select {
		case a := <-ended:
			if a.err == nil {
				return a.conn, nil
			}
			errs = append(errs, a.err)
		case <-silent:
		}
	}
	return nil, errors.Join(errs...)
}
