package cloud

import (
	"context"
	"net"
)

// Tunneler is an Infra whose machines keelson cannot dial by their addresses.
type Tunneler interface {
	// Tunnel connects to a TCP port of a machine. The connection lasts no longer than the context.
	Tunnel(ctx context.Context, machine Machine, port int) (net.Conn, error)
}
