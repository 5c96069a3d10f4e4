package server

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

// handshaker is a TLS listener that makes each handshake on a goroutine of its own. net/http would make it on the one
// that then serves the connection, whose stack would stay twice as large for as long as the machine lives.
type handshaker struct {
	net.Listener
	ctx      context.Context
	accepted chan accepted
}

type accepted struct {
	conn net.Conn
	err  error
}

// newHandshaker accepts until the context ends. It calls opened with each connection before its handshake.
func newHandshaker(ctx context.Context, plain net.Listener, config *tls.Config, opened func(net.Conn)) net.Listener {
	h := &handshaker{plain, ctx, make(chan accepted)}
	go func() {
		for ctx.Err() == nil {
			raw, err := plain.Accept()
			if err != nil {
				h.offer(accepted{err: err}) // The server pauses or stops.
				continue
			}
			conn := tls.Server(raw, config)
			opened(conn)
			go h.shake(conn)
		}
	}()
	return h
}

// shake also passes on a connection whose handshake has failed. The server gets the same error, and closes it.
func (h *handshaker) shake(conn *tls.Conn) {
	_ = conn.SetDeadline(time.Now().Add(bodyTimeout)) // The server clears it.
	stop := context.AfterFunc(h.ctx, func() { _ = conn.NetConn().Close() })
	_ = conn.Handshake()
	if stop(); !h.offer(accepted{conn: conn}) {
		_ = conn.NetConn().Close()
	}
}

func (h *handshaker) offer(a accepted) bool {
	select {
	case h.accepted <- a:
		return true
	case <-h.ctx.Done():
		return false
	}
}

// Accept implements net.Listener.
func (h *handshaker) Accept() (net.Conn, error) {
	select {
	case a := <-h.accepted:
		return a.conn, a.err
	case <-h.ctx.Done():
		return nil, net.ErrClosed
	}
}
