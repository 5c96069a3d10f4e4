package infra

import (
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/nodeconfig"
)

// evidence says why a resource is the work of the cluster's cloud controller.
type evidence struct {
	proof string
	// witness is the resource that the proof rests on, if it is another.
	witness *item
}

// madeByControllers finds what the cloud controller made. It sets no label, so the proofs are the
// cluster's network together with its tags or its name, and the ID that Keelson gave the controller.
func (c *cluster) madeByControllers(found inventory) map[*item]evidence {
	// Tags and names are the same for every cluster of this name; the network must be this one's.
	if network := found.at(c.networkLink()); network == nil {
		return c.namedByID(found)
	} else if _, ours := c.Mark(network.Description); !ours && c.spec.NetworkID == "" {
		return c.namedByID(found)
	}
	made := c.namedByID(found)
	tags := c.tags(nodeconfig.ControlPlane, nodeconfig.APIServer, nodeconfig.Worker)
	// A Service's balancer has one name throughout, and its firewall rule is made first.
	services := map[string]*item{}
	for _, it := range found {
		if it.Network != c.networkLink() {
			continue
		}
		onlyOurs := len(it.TargetTags) > 0 && !slices.ContainsFunc(it.TargetTags, func(tag string) bool { return !slices.Contains(tags, tag) })
		switch {
		case it.kind.name == kindRoute && it.Description == "k8s-node-route" && strings.HasPrefix(it.Name, c.Names.ControllerName()+"-"):
			made[it] = evidence{proof: "a node's route in the cluster's network, with the cluster's name"}
		case it.kind.name == kindFirewall && onlyOurs && (forService(it) || strings.HasPrefix(it.Name, "k8s-")):
			made[it] = evidence{proof: "a Service's rule for the cluster's tags, in the cluster's network"}
			if name, ok := strings.CutPrefix(it.Name, "k8s-fw-"); ok {
				services[name] = it
			}
		}
	}
	for _, it := range found {
		if rule := services[it.Name]; rule != nil && forService(it) && (it.Region == "" || it.scope() == c.region) {
			made[it] = evidence{"part of the balancer that " + rule.Name + " opens", rule}
		}
	}
	return made
}

func forService(it *item) bool {
	return strings.Contains(it.Description, `"kubernetes.io/service-name"`)
}

// namedByID finds what all of a cluster's Services share.
func (c *cluster) namedByID(found inventory) map[*item]evidence {
	made, id := map[*item]evidence{}, c.Names.ControllerID()
	for _, it := range found {
		if strings.HasPrefix(it.Name, "k8s-"+id+"-") || it.Name == "k8s-ig--"+id {
			made[it] = evidence{proof: "its name has an ID derived from the cluster's UID"}
		}
	}
	return made
}
