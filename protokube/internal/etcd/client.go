package etcd

import (
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/local"
	"google.golang.org/grpc/status"

	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

const (
	// probeTimeout is for a member on another machine, which may be gone. This machine's own refuses at once
	// if it is down, so a late answer most often means that the machine is busy.
	probeTimeout    = 3 * time.Second
	ownProbeTimeout = 10 * time.Second
	callTimeout     = 15 * time.Second
)

// client is a connection to one member. It uses etcd's gRPC API directly, because the etcd client balances
// and retries, and the manager must know which member answered and with what error.
type client struct {
	conn *grpc.ClientConn
	pb.ClusterClient
	pb.MaintenanceClient
	pb.KVClient
	pb.LeaseClient
}

func clientEndpoint(cluster, address string) string {
	port, _ := nodeconfig.EtcdPorts(cluster)
	return net.JoinHostPort(address, strconv.Itoa(port))
}

// dial connects on first use. No connection is kept, so each call meets the certificates as they are now.
func (m *member) dial(address string) (*client, error) {
	config := m.tls.Load()
	if m.naming().layout.IsShared() {
		// etcd-manager's certificates lack the machine's address. Like ours, they have this one.
		config = config.Clone()
		config.ServerName = "127.0.0.1"
	}
	return connect("passthrough:///"+clientEndpoint(m.cluster, address), grpc.WithTransportCredentials(credentials.NewTLS(config)))
}

// dialSocket connects to an etcd that listens on a Unix socket.
func dialSocket(path string) (*client, error) {
	retry := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: pollGap, MaxDelay: pollGap}, MinConnectTimeout: callTimeout}
	return connect("unix://"+path, grpc.WithTransportCredentials(local.NewCredentials()), grpc.WithConnectParams(retry))
}

func connect(target string, options ...grpc.DialOption) (*client, error) {
	conn, err := grpc.NewClient(target, append(options, grpc.WithNoProxy())...)
	if err != nil {
		return nil, err
	}
	return &client{conn, pb.NewClusterClient(conn), pb.NewMaintenanceClient(conn), pb.NewKVClient(conn), pb.NewLeaseClient(conn)}, nil
}

// call runs f against the member at an address, within a deadline.
func (m *member) call(ctx context.Context, address string, timeout time.Duration, f func(context.Context, *client) error) error {
	c, err := m.dial(address)
	if err != nil {
		return err
	}
	defer c.conn.Close()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return f(ctx, c)
}

// words returns an error's text without gRPC's wrapping.
func words(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	return status.Convert(err).Message()
}
