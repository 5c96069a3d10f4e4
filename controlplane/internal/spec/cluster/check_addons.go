package cluster

import (
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/controlplane/internal/revision/chart/upstream"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/controlplane/internal/spec/schema"
	"github.com/keelson/keelson/pkg/spec"
)

var digest = regexp.MustCompile(`^(sha256:[0-9a-f]{64})?$`)

// AddonAt returns the item of spec.addons at a path of a Cluster document. It leaves out what is malformed, which Parse reports.
func AddonAt(d *document.Document, path string) (addon spec.Addon) {
	if item := d.At(path); item.Kind == yaml.MappingNode {
		field := schema.Of(reflect.TypeFor[spec.Addon](), nil)
		(&schema.Decoder{Report: &schema.Report{}}).Decode(&document.Document{Root: item}, field, &addon)
	}
	return addon
}

func checkAddon(at place, addon spec.Addon, names map[string]bool) {
	if (addon.Manifest == "") == (addon.Chart == "") {
		at.errorf("needs either manifest or chart")
		return
	}
	if addon.Chart != "" || addon.Name != "" {
		at.at("name").dnsName(addon.Name, 53) // Helm's limit
		at.at("name").unique(names, addon.Name)
	}
	if addon.Namespace != "" {
		at.at("namespace").dnsName(addon.Namespace, 63)
	}
	if addon.Repository != "" {
		at.at("repository").url(addon.Repository, "https", "http", "oci")
	}
	at.at("digest").matches(digest, addon.Digest, "as Keelson wrote it, or absent")
	for i, name := range addon.ValuesFiles {
		if name == "" || strings.Contains(name, "://") {
			at.at("valuesFiles").index(i).errorf("must be a path")
		}
	}
	if addon.Manifest != "" && (addon.Repository+addon.Version != "" || len(addon.Values)+len(addon.ValuesFiles) > 0) {
		at.errorf("an entry with manifest takes no repository, version, values or valuesFiles")
	}
	if strings.Contains(addon.Manifest, "://") {
		at.at("manifest").url(addon.Manifest, "https", "http", "file", "s3", "gs")
		if addon.Name == "" && (addon.Namespace != "" || len(addon.DependsOn) > 0 || addon.Recreate || addon.RemoveData) {
			at.errorf("a manifest given by URL takes other fields only with a name; a channel sets them for its own addons")
		}
	}
}

func checkAddons(p place, s *spec.ClusterSpec) {
	names := map[string]bool{}
	for i, addon := range s.Addons {
		checkAddon(p.at("addons").index(i), addon, names)
	}
	for i, patch := range s.AddonPatches {
		if patch.Addon == "" || patch.Kind == "" || patch.Name == "" || patch.Patch == nil {
			p.at("addonPatches").index(i).errorf("needs addon, kind, name and patch")
		}
	}
	p.at("kubeDNS.upstreamNameservers").nameservers(s.KubeDNS.UpstreamNameservers)
	for domain, servers := range s.KubeDNS.StubDomains {
		at := p.at("kubeDNS.stubDomains").key(domain)
		at.dnsName(strings.ToLower(strings.TrimSuffix(domain, ".")), 253)
		at.nameservers(servers)
	}
}

// checkCharts reports the addon fields that no chart can be given. It is only for Check: an update finds the same
// when it renders the charts, and knows at which versions the cluster has them pinned.
func (c *checker) checkCharts() {
	if !c.opts.charts || len(c.report.Errors) > 0 {
		return
	}
	for field, err := range upstream.Refusals(c.Cluster, c.Groups, c.Cloud.Drivers) {
		at := c.spec.at(field)
		// What is unsupported in the field may be the cause, and is not said twice.
		if !slices.ContainsFunc(c.report.Unsupported, func(p document.Problem) bool { return strings.HasPrefix(p.Path+".", at.path+".") }) {
			at.errorf("%s", err)
		}
	}
}

func (p place) nameservers(servers []string) {
	for i, server := range servers {
		_, err := netip.ParseAddr(server)
		if _, withPort := netip.ParseAddrPort(server); err != nil && withPort != nil {
			p.index(i).errorf("must be an IP address, with or without a port, not %q", server)
		}
	}
}
