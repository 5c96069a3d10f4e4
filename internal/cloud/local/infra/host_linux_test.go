package infra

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

	"github.com/keelson/keelson/internal/cloud/cloudtest"
	"github.com/keelson/keelson/internal/machine"
	"github.com/keelson/keelson/internal/machine/machinetest"
	"github.com/keelson/keelson/internal/testenv"
)

// onOtherHost runs the calling test again in new network and mount namespaces, after a script has
// made them into another kind of host. It reports whether this is that second run.
func onOtherHost(t *testing.T, script string) bool {
	const marker = "KEELSON_TEST_OTHER_HOST"
	if os.Getenv(marker) != "" {
		return true
	}
	machinetest.Image(t)
	cmd := exec.CommandContext(t.Context(), "unshare", "--net", "--mount", "sh", "-ec", "ip link set lo up\n"+script+"\nexec \"$@\"",
		"sh", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"="+t.TempDir())
	if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

// On a host with cgroup v1 the controllers stay there, so this shows the layout and not the limits.
func TestCgroupV2(t *testing.T) {
	if !onOtherHost(t, "umount -l /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup") {
		return
	}
	c, wanted := newBench(t).connect(t, "v2"), model("#!/bin/sh\n")
	wanted.Groups = wanted.Groups[:1]
	cloudtest.Converge(t, c, wanted, false)
	m := only(t, c, "control")
	testenv.Eventually(t, func() error { _, err := try(c, m, "systemctl is-system-running --wait"); return err })
	got := run(t, c, m, "stat -f -c %T /sys/fs/cgroup; grep ^0: /proc/1/cgroup; cat /sys/fs/cgroup/system.slice/dbus.service/cgroup.type")
	if want := "cgroup2fs\n0::/init.scope\ndomain"; got != want {
		t.Errorf("got %q; want %q", got, want)
	}
}

// The world beyond this test's host is one more namespace, with a web server and a name server.
func TestEgress(t *testing.T) {
	if _, err := exec.LookPath("nft"); err != nil {
		testenv.Unavailable(t, "needs nft")
	}
	const world = "198.51.100.2"
	if !onOtherHost(t, `echo nameserver `+world+` >"$KEELSON_TEST_OTHER_HOST/r"; mount --bind "$KEELSON_TEST_OTHER_HOST/r" /etc/resolv.conf`) {
		return
	}
	outside := &machine.Network{Path: filepath.Join(t.TempDir(), "world"), Gateway: netip.MustParseAddr(world)}
	must(t, outside.Create())
	defer func() { must(t, outside.Remove()) }()
	shell := func(script string) string {
		output, err := exec.CommandContext(t.Context(), "sh", "-ec", script, outside.Path).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", script, err, output)
		}
		return string(output)
	}
	shell(`ip link add up0 type veth peer name down0 netns "$0"; ip address add 198.51.100.1/24 dev up0; ip link set up0 up
		nsenter --net="$0" sh -ec 'ip link set down0 up; ip route add 198.51.100.0/24 dev down0'`)
	must(t, outside.Do(func() error { return serveWorld(t) }))
	const hostNetwork = "ip -4 -o address; ip route; ip rule; nft list ruleset; cat /proc/sys/net/ipv4/ip_forward"
	before := shell(hostNetwork)

	c, wanted := newBench(t).connect(t, "egress"), model("#!/bin/sh\n")
	wanted.Groups = wanted.Groups[:1]
	for _, step := range []struct{ egress, restart bool }{{}, {egress: true}, {egress: true, restart: true}, {}} {
		if c.ref.Spec.Spec.Local.Egress = step.egress; step.restart {
			killDaemon(t, c)
		}
		cloudtest.Converge(t, c, wanted, false)
		for _, host := range []string{world, "world.test"} {
			got, err := try(c, only(t, c, "control"), "curl -sS http://"+host+":8080")
			if reached := err == nil && strings.HasPrefix(got, "198.51.100.1:"); reached != step.egress {
				t.Errorf("%+v: fetching from %s gave %q, %v", step, host, got, err)
			}
		}
		if after := shell(hostNetwork); after != before {
			t.Errorf("%+v: the host's network went from\n%s\nto\n%s", step, before, after)
		}
	}
}

// serveWorld tells each web client its address, and answers each query for an A record with its own.
func serveWorld(t *testing.T) error {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp4", ":8080")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) })}
	go func() { _ = server.Serve(listener) }()
	queries, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp4", ":53")
	if err != nil {
		return err
	}
	t.Cleanup(func() { _, _ = server.Close(), queries.Close() })
	go func() {
		for buffer := make([]byte, 512); ; {
			n, client, err := queries.ReadFrom(buffer)
			if err != nil {
				return
			}
			answer := buffer[:n]
			answer[2], answer[3] = 0x81, 0x80 // a response, with recursion
			if answer[n-3] == 1 {
				answer[7] = 1
				answer = append(answer, 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4, 198, 51, 100, 2)
			}
			_, _ = queries.WriteTo(answer, client)
		}
	}()
	return nil
}
