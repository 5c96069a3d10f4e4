package netnstest

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/vishvananda/netns"
)

// Switch is a script for Enter that gives the test's host a bridge, at HostAddress, for each Peer to join.
const Switch = "ip link add lan0 type bridge; ip address add " + HostAddress + "/24 dev lan0; ip link set lan0 up"

// Peer is another host on the Switch. Its link is eth0.
type Peer struct {
	Address string

	t      *testing.T
	port   string
	handle netns.NsHandle
}

// NewPeer plugs in a host whose address ends in a number.
func NewPeer(t *testing.T, number int) *Peer {
	t.Helper()
	if os.Getenv(otherHost) == "" {
		t.Fatal("NewPeer would change this host's own network")
	}
	p := &Peer{Address: fmt.Sprintf("198.51.100.%d", number), t: t, port: fmt.Sprint("port", number)}
	if err := onOwnThread(func() (err error) {
		p.handle, err = netns.New()
		return err
	}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.handle.Close() })
	Shell(t, fmt.Sprintf("ip link add %s type veth peer name eth0 netns %s; ip link set %[1]s master lan0 up", p.port, p.Path()))
	p.Shell("ip link set lo up; ip address add " + p.Address + "/24 dev eth0; ip link set eth0 up")
	return p
}

// Path names the peer's network namespace, for nsenter.
func (p *Peer) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), p.handle) }

// Do runs a function on the peer. Sockets that it opens stay there, but goroutines that it starts run on the test's host.
func (p *Peer) Do(fn func() error) error {
	return onOwnThread(func() error {
		if err := netns.Set(p.handle); err != nil {
			return err
		}
		return fn()
	})
}

// Shell runs a script on the peer, and returns its output.
func (p *Peer) Shell(script string) string {
	p.t.Helper()
	return run(p.t, "nsenter", "--net="+p.Path(), "sh", "-ec", script)
}

// Cut drops the peer's packets, and tells neither side. To others that is a loss of power.
func (p *Peer) Cut() { Shell(p.t, "ip link set "+p.port+" nomaster") }

// Mend undoes Cut.
func (p *Peer) Mend() { Shell(p.t, "ip link set "+p.port+" master lan0") }

// Shell runs a script on the host of a test that has called Enter, and returns its output.
func Shell(t testing.TB, script string) string {
	t.Helper()
	if os.Getenv(otherHost) == "" {
		t.Fatal("Shell would change this host's own network")
	}
	return run(t, "sh", "-ec", script)
}

func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", args[len(args)-1], err, output)
	}
	return strings.TrimSpace(string(output))
}

// onOwnThread runs fn on a thread that ends with it, so that its namespace leaks nowhere.
func onOwnThread(fn func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- fn()
	}()
	return <-done
}
