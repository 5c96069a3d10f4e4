package network

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"
)

// servePort greets each connection with the port that took it, and then echoes.
func (ns namespace) servePort(port int) {
	var listener net.Listener
	must(ns.t, ns.do(func() (err error) {
		listener, err = net.Listen("tcp4", fmt.Sprint(":", port))
		return err
	}))
	ns.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = fmt.Fprintln(conn, port)
			go func() { _, _ = io.Copy(conn, conn); _ = conn.Close() }()
		}
	}()
}

func TestADetourTakesOnlyNewConnectionsToTheMachine(t *testing.T) {
	cloud := newCloud(t)
	n := newNode(t, cloud, 1)
	n.sh("ip link set lo up")
	n.servePort(443)
	n.servePort(3985)
	cloud.servePort(443)
	var open net.Conn
	must(t, cloud.do(func() (err error) {
		open, err = net.Dial("tcp", n.in.Address+":443")
		return err
	}))
	defer open.Close()

	d := Detour{Port: 443, Service: netip.MustParseAddr("100.64.0.1"), To: netip.MustParseAddrPort(n.in.Address + ":3985"), ExceptGroup: 65443}
	for _, address := range []string{"127.0.0.1", n.in.Address, "100.64.0.1", "192.0.2.1"} {
		d.Addresses = append(d.Addresses, netip.MustParseAddr(address))
	}
	reaches := func(from namespace, address, want string) {
		t.Helper()
		if port, err := from.seenBy(address + ":443"); port != want {
			t.Errorf("%s leads to port %q, want %s: %v", address, port, want, err)
		}
	}
	must(t, n.OpenDetour(t.Context(), d))
	reaches(cloud, n.in.Address, "3985")
	reaches(n.namespace, "127.0.0.1", "3985")
	reaches(n.namespace, "100.64.0.1", "3985")
	reaches(n.namespace, "127.0.0.2", "443")
	reaches(n.namespace, "192.0.2.1", "443") // a balancer's address
	must(t, open.SetDeadline(time.Now().Add(20*time.Second)))
	_, err := open.Write([]byte("still."))
	must(t, err)
	if text, err := bufio.NewReader(open).ReadString('.'); !strings.HasPrefix(text, "443\nstill") {
		t.Errorf("the open connection gave %q: %v", text, err)
	}

	d.ExceptGroup = uint32(os.Getegid())
	must(t, n.OpenDetour(t.Context(), d))
	reaches(n.namespace, "127.0.0.1", "443")
	reaches(cloud, n.in.Address, "3985")

	had := n.HasDetour()
	must(t, n.CloseDetour())
	must(t, n.CloseDetour())
	if reaches(cloud, n.in.Address, "443"); !had || n.HasDetour() {
		t.Errorf("the detour was seen: %t, and is seen after its end: %t", had, n.HasDetour())
	}
}
