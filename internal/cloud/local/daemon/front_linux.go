package daemon

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/local/api"
	"github.com/keelson/keelson/internal/cloud/local/balancer"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// Loopback ports come from below the range that Linux gives to outgoing connections, so that
// none is taken by chance while the daemon is down.
const (
	firstPort = 20000
	portCount = 10000
)

// front is one port of the balancer.
type front struct {
	balancer.Balancer
	port    int
	roles   []nodeconfig.Role
	warning atomic.Pointer[string]
}

func (d *daemon) startBalancer() error {
	for _, l := range cloud.Listeners() {
		d.fronts = append(d.fronts, &front{Balancer: balancer.Balancer{Path: l.HealthPath, Dial: d.dial}, port: l.Port, roles: l.Roles})
	}
	d.balance(d.state())
	for _, front := range d.fronts {
		inside, err := d.listen(fmt.Sprintf("%s:%d", api.BalancerAddress, front.port))
		if err != nil {
			return err
		}
		go front.Serve(inside)
		if d.state().Ports[front.port] == 0 {
			if err := d.choosePort(front); err != nil {
				return err
			}
		} else if !d.reopenPort(front) {
			// Kubeconfigs name the port, so it is waited for. All else works meanwhile.
			go func() {
				for d.pause() && !d.reopenPort(front) {
					continue
				}
			}()
		}
	}
	return nil
}

func (d *daemon) choosePort(front *front) (err error) {
	for range 100 {
		port := firstPort + rand.IntN(portCount) //nolint:gosec // A port is no secret.
		if err = d.expose(front, port); err == nil {
			return d.update(func(state *api.State) error {
				state.Ports[front.port] = port
				return nil
			})
		}
	}
	return fmt.Errorf("find a loopback port for the balancer: %w", err)
}

func (d *daemon) reopenPort(front *front) bool {
	if err := d.expose(front, d.state().Ports[front.port]); err != nil {
		front.warning.Store(new("the balancer waits for its loopback port: " + err.Error()))
		return false
	}
	front.warning.Store(nil)
	return true
}

func (d *daemon) expose(front *front, port int) error {
	listener, err := new(net.ListenConfig).Listen(d.ctx, "tcp4", fmt.Sprintf("127.0.0.1:%d", port))
	if err == nil {
		go front.Serve(listener)
	}
	return err
}

// balance gives each port the machines that it can reach.
func (d *daemon) balance(state *api.State) {
	for _, front := range d.fronts {
		var backends []netip.AddrPort
		for _, m := range state.Machines {
			if (m.State == cloud.Running || m.ShuttingDown) && !m.Partitioned && slices.Contains(front.roles, m.Role) {
				backends = append(backends, netip.AddrPortFrom(netip.MustParseAddr(m.Address), uint16(front.port)))
			}
		}
		front.Set(backends)
	}
}

// dial connects to a machine from the balancer's address.
func (d *daemon) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(api.BalancerAddress)}}
	err = d.network.Do(func() (err error) {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
