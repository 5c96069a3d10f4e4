//go:build e2e

package rehearsal_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/keelson/keelson/tests/internal/rehearsal"
	"github.com/keelson/keelson/tests/testenv"
)

// A rehearsal proves a cloud's rules only if the rig drops what they do not admit.
func TestTheRigAdmitsOnlyWhatItsRulesDo(t *testing.T) {
	r := rehearsal.Enter(t)
	if r == nil {
		return
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	r.Serve(rehearsal.MetadataAddress+":80", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, r.Caller(req).Name) }))
	r.Name("metadata.test", netip.MustParseAddr(rehearsal.MetadataAddress))
	r.Subnet(netip.MustParsePrefix("10.1.0.0/24"))
	r.Subnet(netip.MustParsePrefix("10.2.0.0/24"))
	client, err := r.Boot("client", netip.MustParseAddr("10.1.0.5"), []byte("#!/bin/sh\ncurl -sS metadata.test >/dev/console\n"))
	must(err)
	server, err := r.Boot("server", netip.MustParseAddr("10.2.0.5"), []byte("#!/bin/sh\nsystemd-run python3 -m http.server --directory /mnt 80\n"))
	must(err)
	front := netip.MustParseAddrPort("10.1.0.200:80")
	b, err := r.Balance(front, "")
	must(err)
	b.Set([]netip.AddrPort{netip.AddrPortFrom(server.Address, 80)})

	testenv.Eventually(t, func() error {
		if console, _ := client.Console(); !strings.HasSuffix(string(console), "client") && !strings.Contains(string(console), "\nclient") {
			return fmt.Errorf("the console has no answer from the metadata address: %s", console)
		}
		return nil
	})
	reaches := func(address netip.Addr) error {
		_, err := client.Exec(fmt.Sprintf("curl -fsS -m 4 http://%s/", address))
		return err
	}
	rule := func(from, to netip.Addr, port int) rehearsal.Rule {
		return rehearsal.Rule{From: netip.PrefixFrom(from, 32), To: to, Protocol: "tcp", FirstPort: port, LastPort: port}
	}
	must(r.Firewall([]rehearsal.Rule{rule(client.Address, server.Address, 80), rule(client.Address, front.Addr(), 80), rule(front.Addr(), server.Address, 80)}))
	testenv.Eventually(t, func() error { return reaches(server.Address) })
	testenv.Eventually(t, func() error { return reaches(front.Addr()) })

	must(r.Firewall([]rehearsal.Rule{rule(client.Address, server.Address, 81), rule(front.Addr(), server.Address, 80)}))
	for _, address := range []netip.Addr{server.Address, front.Addr()} {
		if reaches(address) == nil {
			t.Errorf("%s is reached although no rule admits that", address)
		}
	}

	disk, err := r.Disk("one", 1)
	must(err)
	must(server.Attach("serial-one", disk))
	if size, err := server.Exec("blockdev --getsize64 /dev/disk/by-id/serial-one"); size != "1073741824" {
		t.Errorf("the disk's size is %q: %v", size, err)
	}
}
