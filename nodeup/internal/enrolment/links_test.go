package enrolment

import (
	"testing"

	"github.com/vishvananda/netlink"
)

func TestAResetTakesPodsLinksAndNoOthers(t *testing.T) {
	link := func(name string, index, master int) netlink.Link {
		return &netlink.Dummy{LinkAttrs: netlink.LinkAttrs{Name: name, Index: index, MasterIndex: master}}
	}
	bridges := []netlink.Link{link("keelson-pods", 1, 0), link("cni-podman0", 2, 0)}
	for candidate, want := range map[netlink.Link]bool{
		link("veth48c34b08", 3, 1): true, link("veth48c34b09", 4, 0): true, link("veth48c34b0a", 5, 2): false, link("veth0", 6, 0): false,
	} {
		if got := isClusters(candidate, bridges); got != want {
			t.Errorf("%s is the cluster's: %t", candidate.Attrs().Name, got)
		}
	}
}
