package cluster

import (
	"cmp"
	"errors"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelson/keelson/controlplane/internal/spec/component"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/controlplane/internal/spec/schema"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/pkg/spec"
)

// check looks at the completed spec as a whole.
func (c *checker) check() {
	s, p := &c.Cluster.Spec, c.spec
	// Clusters in use have names that DNS could not hold. That matters only if the name goes there.
	if s.Topology.DNS.Type == spec.DNSNone {
		p.metadata().longName(c.Cluster.Metadata.Name, maxClusterName)
	} else {
		p.metadata().dnsName(c.Cluster.Metadata.Name, maxClusterName)
	}
	p.at("clusterDNSDomain").dnsName(s.ClusterDNSDomain, 253)
	if s.MasterPublicName != "api."+c.Cluster.Metadata.Name {
		p.at("masterPublicName").dnsName(s.MasterPublicName, 253)
	}
	for i, name := range s.AdditionalSANs {
		if _, err := netip.ParseAddr(name); err != nil {
			p.at("additionalSans").index(i).dnsName(strings.ToLower(strings.TrimPrefix(name, "*.")), 253)
		}
	}
	if lifetime := time.Duration(s.CertificateLifetime); lifetime < time.Minute {
		p.at("certificateLifetime").errorf("must be at least 1m, not %s", lifetime)
	}
	p.at("networking").oneOf(s.Networking)
	p.at("authorization").oneOf(s.Authorization)
	if s.Assets.FileRepository != "" {
		p.at("assets.fileRepository").url(s.Assets.FileRepository, "https", "http", "file", "s3", "gs")
	}
	if s.EgressProxy != nil && (s.EgressProxy.HTTPProxy.Host == "" || s.EgressProxy.HTTPProxy.Port > 65535) {
		p.at("egressProxy.httpProxy").errorf("needs a host, and a port of at most 65535")
	}
	checkKubelet(p.at("kubelet"), s.Kubelet)
	checkKubelet(p.at("masterKubelet"), s.MasterKubelet)
	for key, settings := range map[string]spec.Settings{
		"kubeAPIServer": s.KubeAPIServer, "kubeControllerManager": s.KubeControllerManager,
		"kubeScheduler": s.KubeScheduler, "kubeProxy": s.KubeProxy,
	} {
		checkExtraArgs(p.at(key), settings)
	}
	checkHost(p, host{s.FileAssets, s.Hooks, s.SysctlParameters, s.KernelModules, s.Packages, s.Containerd})
	checkAddons(p, s)
	c.checkAssets()
	c.checkKindnet()
	c.checkNetwork()
	c.checkPodNetwork()
	c.checkEtcd()
	c.checkOffsite()
	c.checkUnused()
	for _, g := range c.Groups {
		c.checkGroup(g)
		c.checkPlacement(g)
		c.checkWarmedUserData(g)
	}
}

// checkAlone checks groups that come without their Cluster.
func (c *checker) checkAlone() {
	for _, g := range c.Groups {
		c.completeGroup(g, &spec.ClusterSpec{})
		c.checkGroup(g)
	}
	if len(c.Documents) == 0 {
		c.report.Errors = append(c.report.Errors, document.Problem{Message: "the spec has no documents"})
		return
	}
	c.unfinished(Partial, place{report: &c.report, doc: c.Documents[0]}, "there is no Cluster for %s", cmp.Or(ID(c.Documents[0]), "this document"))
}

func (c *checker) checkGroup(g *spec.InstanceGroup) {
	s, p := &g.Spec, c.sources[g]
	p.metadata().dnsName(g.Metadata.Name, 63)
	if *s.MinSize > *s.MaxSize {
		p.at("minSize").errorf("%d is above maxSize, %d", *s.MinSize, *s.MaxSize)
	}
	if *s.MaxSize > maxGroupSize {
		p.at("maxSize").errorf("%d is above the limit of %d", *s.MaxSize, maxGroupSize)
	}
	checkNode(p, s.NodeLabels, s.Taints)
	checkKubelet(p.at("kubelet"), s.Kubelet)
	checkHost(p, host{s.FileAssets, s.Hooks, s.SysctlParameters, s.KernelModules, s.Packages, s.Containerd})
	checkDisks(p, s)
	checkAutoRepair(p, s)
	p.at("image").check(cloud.CheckSystem(s.Image))
	surge, err := s.RollingUpdate.MaxSurge.Of(100, true)
	unavailable, err2 := s.RollingUpdate.MaxUnavailable.Of(100, true)
	if err == nil && err2 == nil && surge+unavailable == 0 {
		p.at("rollingUpdate").errorf("maxSurge and maxUnavailable are both 0, so no machine could ever change")
	}
	names := map[string]bool{}
	for i, part := range s.AdditionalUserData {
		at := p.at("additionalUserData").index(i)
		at.at("name").unique(names, part.Name)
		at.at("name").matches(fileName, part.Name, "a file name")
		at.at("type").required(part.Type)
	}
}

const (
	maxClusterName = 200
	maxGroupSize   = 100_000
)

// checkPlacement checks a group against its cluster.
func (c *checker) checkPlacement(g *spec.InstanceGroup) {
	p := c.sources[g]
	if owner, name := Owner(p.doc), c.Cluster.Metadata.Name; owner != "" && owner != name {
		p.path = "metadata.labels"
		p.key(spec.ClusterLabel).errorf("names the cluster %s, not %s", owner, name)
	}
	var names []string
	for _, subnet := range c.Cluster.Spec.Subnets {
		names = append(names, subnet.Name)
	}
	known := sets.New(names...)
	for i, name := range g.Spec.Subnets {
		if !known.Has(name) && len(c.report.Errors) <= document.MaxProblems {
			c.sources[g].at("subnets").index(i).errorf("the cluster has no subnet %q%s", name, schema.Suggest(name, names))
		}
	}
}

// checkWarmedUserData warns of the parts that cloud-init runs only once, since the launch hook waits for none of them.
func (c *checker) checkWarmedUserData(g *spec.InstanceGroup) {
	// The cloud has not yet laid the group's pool over the cluster's. Only maxSize can turn one off.
	pool, all := g.Spec.WarmPool, c.Cluster.Spec.WarmPool
	if all != nil && (pool == nil || pool.MaxSize == nil) {
		pool = all
	}
	if !pool.Enabled() || g.Spec.Role != spec.RoleNode && g.Spec.Role != spec.RoleAPIServer {
		return
	}
	for i, part := range g.Spec.AdditionalUserData {
		if part.Type != "text/cloud-boothook" {
			c.sources[g].at("additionalUserData").index(i).
				warnf("AWS may stop a machine of the warm pool before this part has ended, and it may not run again; use hooks, fileAssets or the type text/cloud-boothook")
		}
	}
}

func checkNode(p place, labels map[string]string, taints []string) {
	for key, value := range labels {
		p.at("nodeLabels").key(key).check(component.CheckLabel(key, value))
	}
	for i, text := range taints {
		// kOps stores any effect, so its specs may have one that Kubernetes does not.
		if _, err := component.ParseTaint(text); errors.Is(err, component.ErrEffect) {
			p.at("taints").index(i).unsupportedf("%v", err)
		} else {
			p.at("taints").index(i).check(err)
		}
	}
}

func checkKubelet(p place, s spec.Settings) {
	checkNode(p, s.Map("nodeLabels"), s.List("taints"))
	checkExtraArgs(p, s)
}

func checkExtraArgs(p place, s spec.Settings) {
	for name := range s.Object("extraArgs") {
		p.at("extraArgs").key(name).matches(flagName, name, "a flag's name")
	}
}

// metadata returns the place of the document's name.
func (p place) metadata() place {
	p.path = "metadata.name"
	return p
}

func (p place) dnsName(name string, limit int) {
	if len(name) <= limit && slices.ContainsFunc(strings.Split(name, "."), func(label string) bool { return len(label) > 63 }) {
		p.errorf("%.80q is longer than 63 characters between dots", name)
	} else {
		p.longName(name, limit)
	}
}

// longName is dnsName without its limit on what is between dots.
func (p place) longName(name string, limit int) {
	switch {
	case name == "":
		p.errorf("is missing")
	case len(name) > limit:
		p.errorf("%.80q is longer than %d characters", name, limit)
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		p.errorf("%q must be a DNS name: lower-case letters, digits, '-' and '.', with a letter or digit at each end", name)
	}
}

// oneOf checks that a struct of choices has only one field set.
func (p place) oneOf(choices any) {
	var chosen []string
	for member, v := range reflect.ValueOf(choices).Fields() {
		if !v.IsZero() {
			chosen = append(chosen, strings.ToLower(member.Name))
		}
	}
	if len(chosen) > 1 {
		p.errorf("takes one choice, not %s", strings.Join(chosen, " and "))
	}
}

func (p place) required(value string) {
	if value == "" {
		p.errorf("is missing")
	}
}

func (p place) unique(seen map[string]bool, value string) {
	if seen[value] {
		p.errorf("%q is given twice", value)
	}
	seen[value] = true
}

// url leaves the text out of its message, because it may hold a password.
func (p place) url(text string, schemes ...string) {
	if u, err := url.Parse(text); err != nil || !slices.Contains(schemes, u.Scheme) {
		p.errorf("must be a URL that starts with %s://", strings.Join(schemes, "://, "))
	}
}
