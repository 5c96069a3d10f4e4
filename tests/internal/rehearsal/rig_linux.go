package rehearsal

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/cloud/local/machine"
	"github.com/keelson/keelson/tests/testenv/netnstest"
)

// Addresses on the test network, from the ranges that are set aside for documentation and benchmarks.
// The rest of 198.18.0.0/24 and 198.51.100.0/24 is free for a scenario's own services and balancers.
const (
	// OperatorAddress is the source of the test's own connections, and of those of keelson and kubectl.
	OperatorAddress = "198.51.100.7"
	// MetadataAddress is for the metadata service. It is no cloud's default, so a client must be told of it.
	MetadataAddress = "198.18.0.254"

	// MirrorAddress serves releases and images.
	MirrorAddress = "198.18.0.253"
)

const (
	// deadlineVar passes the test binary's timeout on to the second run.
	deadlineVar = "KEELSON_TEST_DEADLINE"
	cleanupTime = 20 * time.Second
)

// Rig is one test's network and machines. Its methods are safe for concurrent use.
// Those that return no error fail the test, and must be called from the test's goroutine.
type Rig struct {
	t    *testing.T
	dir  string
	core *machine.Network // the test's own namespace, which joins the subnets

	mu        sync.Mutex
	subnets   map[netip.Prefix]*machine.Network
	machines  map[string]*Machine
	names     map[string][]netip.Addr
	balancers map[netip.Addr]bool
	rules     []Rule
	images    registry
	closed    bool
}

// Enter runs the calling test, which must be a top-level one, again in namespaces of its own.
// It returns nil in the first run, once the second has passed.
func Enter(t *testing.T) *Rig {
	t.Helper()
	if deadline, ok := t.Deadline(); ok {
		t.Setenv(deadlineVar, deadline.Add(-cleanupTime).Format(time.RFC3339))
	}
	if !netnstest.Enter(t, "") {
		return nil
	}
	r := &Rig{
		t: t, dir: t.TempDir(), subnets: map[netip.Prefix]*machine.Network{}, machines: map[string]*Machine{},
		names: map[string][]netip.Addr{}, balancers: map[netip.Addr]bool{},
	}
	for _, name := range []string{"http_proxy", "https_proxy", "all_proxy"} {
		t.Setenv(name, "")
		t.Setenv(strings.ToUpper(name), "")
	}
	r.core = &machine.Network{Path: filepath.Join(r.dir, "core"), Gateway: netip.MustParseAddr(OperatorAddress)}
	t.Cleanup(func() { r.check(r.core.Remove()) })
	r.must(shell(`: >"$1"; mount --bind /proc/self/ns/net "$1"
		echo "nameserver $2" >"$1.conf"; mount --bind "$1.conf" /etc/resolv.conf`, r.core.Path, OperatorAddress))
	r.must(r.core.Create())
	r.serveNames(r.core)
	go r.abort()
	return r
}

// abort removes the machines of a run that is interrupted, or that the first run is about to give up on.
func (r *Rig) abort() {
	ctx, stop := signal.NotifyContext(r.t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if deadline, err := time.Parse(time.RFC3339, os.Getenv(deadlineVar)); err == nil {
		ctx, stop = context.WithDeadline(ctx, deadline)
		defer stop()
	}
	if <-ctx.Done(); r.t.Context().Err() == nil {
		r.t.Error("the rehearsal is cut short:", context.Cause(ctx))
		r.Close()
		r.check(errors.Join(shell(`for f in "$1"/core "$1"/subnet*; do [ ! -e "$f" ] || umount --lazy "$f"; done`, r.dir), os.RemoveAll(r.dir)))
		os.Exit(1)
	}
}

// Serve answers HTTP at an address and port, such as "198.18.0.10:80", for the machines and for the test.
// No firewall guards it. It returns the URL.
func (r *Rig) Serve(address string, handler http.Handler) string {
	r.t.Helper()
	listener, err := r.listen(netip.MustParseAddrPort(address))
	r.must(err)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	r.t.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
	return "http://" + strings.TrimSuffix(address, ":80")
}

func (r *Rig) listen(address netip.AddrPort) (net.Listener, error) {
	err := shell(`ip address replace "$1/32" dev lo; ip route replace local "$1" dev lo src "$2" table local`, address.Addr().String(), OperatorAddress)
	if err != nil {
		return nil, err
	}
	return new(net.ListenConfig).Listen(r.t.Context(), "tcp4", address.String())
}

// Subnet adds a router in a namespace of its own for the machines of a range, whose first address it takes.
// It may be repeated.
func (r *Rig) Subnet(cidr netip.Prefix) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.subnets[cidr] != nil {
		return
	}
	link := "subnet" + strconv.Itoa(len(r.subnets))
	subnet := &machine.Network{Path: filepath.Join(r.dir, link), Gateway: cidr.Masked().Addr().Next()}
	r.t.Cleanup(func() { r.check(subnet.Remove()) })
	r.must(subnet.Create())
	r.must(shell(`ip link add "$1" up type veth peer name core netns "$2"; ip route add "$3" via "$4" dev "$1" onlink src "$5"
		nsenter --net="$2" sh -ec "ip link set core up; ip route add default via $5 dev core onlink"`,
		link, subnet.Path, cidr.Masked().String(), subnet.Gateway.String(), OperatorAddress))
	r.subnets[cidr] = subnet
	r.serveNames(subnet)
	r.must(r.enforce())
	// Cleanups run last first, so the machines go before any subnet does.
	r.t.Cleanup(r.Close)
}

// shell runs a script in the namespace of the calling thread.
func shell(script string, args ...string) error {
	return run(exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)) //nolint:noctx // It also runs in cleanups.
}

func (r *Rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *Rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Error(err)
	}
}

// Disk returns the path of a volume's sparse file, for Machine.Attach. The same name gives the same file.
func (r *Rig) Disk(name string, gib int) (string, error) {
	path := filepath.Join(r.dir, "disk-"+name)
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return path, file.Truncate(int64(gib) << 30)
}
