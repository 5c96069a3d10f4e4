package etcd

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
)

// naming says how one etcd cluster's members are known to etcd and to each other.
type naming struct {
	cluster string
	// layout is nil unless etcd-manager formed the first generation. Its names then last as long as that generation does.
	layout *state.EtcdLayout
}

func (m *member) naming() naming { return naming{m.cluster, m.manager.opts.layoutOf(m.cluster)} }

func (o Options) layoutOf(cluster string) *state.EtcdLayout {
	for _, c := range o.Inputs().Clusters {
		if c.Name == cluster {
			return c.Layout
		}
	}
	return nil
}

func (n naming) inherited(generation int) bool { return n.layout != nil && generation == 1 }

func (n naming) etcdName(member string, generation int) string {
	if n.inherited(generation) {
		return n.layout.Prefix + member
	}
	return member
}

// peerName is a member's stable name. It holds the generation, so a disk from before a restore
// can neither find the members of the new generation nor pass their check of its certificate.
func (n naming) peerName(member string, generation int) string {
	if n.inherited(generation) {
		return n.layout.Prefix + member + n.layout.Domain
	}
	return fmt.Sprintf("%s.%s.g%d%s", member, n.cluster, generation, nodeconfig.EtcdDomain)
}

func (n naming) peerURL(member string, generation int) string {
	_, port := nodeconfig.EtcdPorts(n.cluster)
	return fmt.Sprintf("https://%s:%d", n.peerName(member, generation), port)
}

var peerURLPattern = regexp.MustCompile(`^https://(.+)\.[^.]+\.g(\d+)\.etcd\.keelson\.internal:\d+$`)

// parsePeerURL undoes peerURL. A member that someone added by hand is named by its URL, and has no generation.
func (n naming) parsePeerURL(url string) (member string, generation int) {
	if match := peerURLPattern.FindStringSubmatch(url); match != nil {
		generation, _ = strconv.Atoi(match[2])
		return match[1], generation
	}
	if n.layout != nil {
		member, _, _ = strings.Cut(strings.TrimPrefix(url, "https://"+n.layout.Prefix), n.layout.Domain+":")
		if n.peerURL(member, 1) == url {
			return member, 1
		}
	}
	return url, 0
}

// initialCluster is the value of etcd's setting of that name.
func (n naming) initialCluster(members []string, generation int) string {
	var parts []string
	for _, name := range members {
		parts = append(parts, n.etcdName(name, generation)+"="+n.peerURL(name, generation))
	}
	return strings.Join(parts, ",")
}
