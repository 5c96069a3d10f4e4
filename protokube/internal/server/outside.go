package server

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
)

// maxOutsiders is how many connections from outside may be open before they have shown an admin's certificate.
const maxOutsiders = 256

// fromOutside reports whether a caller is outside the cluster's network, as all who come through a public balancer are.
// Machines never are: they call the internal balancer or loopback. A cloud with no public balancer names no ranges.
func (s *Server) fromOutside(remote string) bool {
	ranges := s.opts.Mirror.Snapshot().Outputs.Network
	from, _ := netip.ParseAddrPort(remote) // What is not an address is in no range.
	address := from.Addr().Unmap()
	// No private address comes from the internet, and the network may have got a new range since the last update.
	return len(ranges) > 0 && !address.IsLoopback() && !address.IsPrivate() &&
		!slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(address) })
}

// insideOnly refuses outsiders before they use anything that machines share: the limit on proofs, and the cloud's quota.
func (s *Server) insideOnly(h handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if s.fromOutside(r.RemoteAddr) {
			w.Header().Set("Connection", "close")
			return refuse(outsideNetwork)
		}
		return h(w, r)
	}
}

// outsiders holds the connections from outside that are not known to be admins', oldest first.
// It keeps them from using up the memory and the file descriptors that machines need.
type outsiders struct {
	mu    sync.Mutex
	conns []net.Conn
}

// add closes the oldest connection to make room, so that idle ones keep out neither an admin nor a health check.
func (o *outsiders) add(conn net.Conn) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.conns = append(o.conns, conn); len(o.conns) > maxOutsiders {
		go o.conns[0].Close() // TLS may wait to send its last message, and the listener must not.
		o.conns = slices.Delete(o.conns, 0, 1)
	}
}

func (o *outsiders) remove(conn net.Conn) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.conns = slices.DeleteFunc(o.conns, func(c net.Conn) bool { return c == conn })
}

// opened is called with each new connection, before its handshake.
func (s *Server) opened(conn net.Conn) {
	if s.fromOutside(conn.RemoteAddr().String()) {
		s.outsiders.add(conn)
	}
}

// trackConnection is the HTTP server's ConnState hook.
func (s *Server) trackConnection(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		s.outsiders.remove(conn)
	}
}
