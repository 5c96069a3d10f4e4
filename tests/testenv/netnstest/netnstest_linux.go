package netnstest

import (
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/cloud/local/machine"
	"github.com/keelson/keelson/tests/testenv/machinetest"
)

// The addresses on the link between a test's host and the Outside.
const (
	HostAddress    = "198.51.100.1"
	OutsideAddress = "198.51.100.2"
)

const otherHost = "KEELSON_TEST_OTHER_HOST"

// Enter runs the calling test or benchmark again in new network and mount namespaces, after a script has
// made them into another kind of host. It reports whether this is that second run.
func Enter(t testing.TB, script string) bool {
	t.Helper()
	if os.Getenv(otherHost) != "" {
		return true
	}
	machinetest.Image(t)
	only, passed, log := "-test.run=^"+t.Name()+"$", "--- PASS: "+t.Name()+" ", t.Output()
	if _, ok := t.(*testing.B); ok {
		only, passed, log = "-test.bench=^"+t.Name()+"$", "\n"+t.Name(), os.Stdout // A benchmark's log is cut short.
	}
	cmd := exec.CommandContext(t.Context(), "unshare", "--net", "--mount", "sh", "-ec", "ip link set lo up\n"+script+"\nexec \"$@\"",
		"sh", os.Args[0], "-test.v", "-test.run=^$", only)
	cmd.Env = append(os.Environ(), otherHost+"=true")
	var output strings.Builder
	cmd.Stdout = io.MultiWriter(&output, log)
	cmd.Stderr = cmd.Stdout
	if err := cmd.Run(); err != nil || !strings.Contains(output.String(), passed) {
		t.Fatalf("the test did not pass on the other host: %v", err)
	}
	return false
}

// Outside gives a test that has called Enter a network beyond its host: one more namespace, with the host's name server,
// which gives its own address for every name, and a web server on port 8080, which answers with the
// client's address. It returns a function that describes the host's network.
func Outside(t *testing.T) (describe func() string) {
	t.Helper()
	if os.Getenv(otherHost) == "" {
		t.Fatal("Outside would change this host's own network")
	}
	outside := &machine.Network{Path: filepath.Join(t.TempDir(), "outside"), Gateway: netip.MustParseAddr(OutsideAddress)}
	t.Cleanup(func() { _ = outside.Remove() }) // The mount ends with the process in any case.
	shell := func(script string) string {
		output, err := exec.CommandContext(t.Context(), "sh", "-ec", script, outside.Path, HostAddress, OutsideAddress).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", script, err, output)
		}
		return string(output)
	}
	if err := outside.Create(); err != nil {
		t.Fatal(err)
	}
	shell(`echo "nameserver $2" >"$0.conf"; mount --bind "$0.conf" /etc/resolv.conf
		ip link add up0 type veth peer name down0 netns "$0"; ip address add "$1/24" dev up0; ip link set up0 up
		nsenter --net="$0" sh -ec "ip link set down0 up; ip route add $1 dev down0"`)
	if err := outside.Do(func() error { return serveOutside(t) }); err != nil {
		t.Fatal(err)
	}
	return func() string {
		return shell("ip -4 -o address; ip route | sed 's/linkdown //'; ip rule; nft list ruleset; cat /proc/sys/net/ipv4/ip_forward")
	}
}

func serveOutside(t *testing.T) error {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp4", ":8080")
	if err != nil {
		return err
	}
	queries, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp4", OutsideAddress+":53")
	if err != nil {
		return err
	}
	t.Cleanup(func() { _, _ = listener.Close(), queries.Close() })
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) }))
	}()
	go func() {
		for buffer := make([]byte, 512); ; {
			n, client, err := queries.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = queries.WriteTo(answer(buffer[:n]), client)
		}
	}()
	return nil
}

// answer turns a DNS query into its response, which has one record if the question is of type A.
func answer(query []byte) []byte {
	const header, typeAndClass = 12, 4
	end := header + strings.IndexByte(string(query[header:]), 0) + 1 + typeAndClass
	response := query[:end]
	copy(response[2:], []byte{0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0})
	if response[end-3] != 1 {
		return response
	}
	response[7] = 1
	return append(append(response, 0xc0, header, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4), net.ParseIP(OutsideAddress).To4()...)
}
