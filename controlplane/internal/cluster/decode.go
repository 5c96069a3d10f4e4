package cluster

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/keelson/keelson/controlplane/internal/document"
	"github.com/keelson/keelson/controlplane/internal/schema"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/pkg/spec"
)

// decode sorts the documents by kind and gives each its typed view.
func (c *checker) decode() {
	version, cloudName := "", ""
	if clusters := OfKind(c.Documents, spec.KindCluster); len(clusters) > 0 {
		version, cloudName = VersionOf(clusters[0]), clusters[0].Text("spec", "cloudProvider")
	}
	fields := Fields(version)
	decoder := &schema.Decoder{Report: (*schema.Report)(&c.report)}
	seen := map[string]*document.Document{}
	for _, d := range c.Documents {
		c.report.Errors = append(c.report.Errors, d.Duplicates...)
		root := place{report: &c.report, doc: d}
		if first := seen[ID(d)]; first != nil {
			root.at("metadata.name").errorf("%s is given twice, first at %s:%d", ID(d), first.File, first.Root.Line)
			continue
		}
		seen[ID(d)] = d
		kind := KindOf(d)
		if _, v, _ := strings.Cut(d.Text("apiVersion"), "/"); kind != "" && v != "v1alpha2" {
			root.at("apiVersion").errorf("%s is not supported; use %s", d.Text("apiVersion"), spec.APIVersion)
		}
		decoder.Cloud = Judge(c.opts.Providers, cloudName, kind)
		switch kind {
		case spec.KindCluster:
			if c.Cluster != nil {
				root.errorf("a second Cluster, beside %s", c.Cluster.Metadata.Name)
				continue
			}
			c.Cluster, c.spec = &spec.Cluster{}, root.at("spec")
			decoder.Decode(d, fields[kind], c.Cluster)
		case spec.KindInstanceGroup:
			g := &spec.InstanceGroup{}
			decoder.Decode(d, fields[kind], g)
			c.Groups, c.sources[g] = append(c.Groups, g), root.at("spec")
		case spec.KindSSHCredential:
			var credential spec.SSHCredential
			decoder.Decode(d, fields[kind], &credential)
			c.addSSHKey(root.at("spec.publicKey"), strings.TrimSpace(credential.Spec.PublicKey))
		default:
			c.addObject(root)
		}
	}
	slices.SortFunc(c.Groups, func(a, b *spec.InstanceGroup) int { return cmp.Compare(a.Metadata.Name, b.Metadata.Name) })
}

func (c *checker) addSSHKey(p place, key string) {
	if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(key)); err != nil || strings.ContainsAny(key, "\r\n") {
		p.errorf("must be one SSH public key, as in a .pub file")
	}
	c.SSHKeys = append(c.SSHKeys, key)
}

func (c *checker) addObject(root place) {
	d := root.doc
	apiVersion := d.Text("apiVersion")
	group, _, _ := strings.Cut(apiVersion, "/")
	switch {
	case d.Kind() == "":
		root.at("kind").errorf("is missing")
	case apiVersion == "":
		root.at("apiVersion").errorf("is missing")
	case group == "kops" || group == "kops.k8s.io":
		root.at("kind").errorf("%q is not one of %s%s", d.Kind(), strings.Join(kinds, ", "), schema.Suggest(d.Kind(), kinds))
	case slices.Contains(kinds, d.Kind()) && schema.Suggest(group, []string{"kops.k8s.io", "kops"}) != "":
		root.at("apiVersion").errorf("%q is unknown; did you mean %q?", apiVersion, spec.APIVersion)
	case d.Kind() == "KubeSchedulerConfiguration":
		c.Scheduler, _ = document.Value(d.Root).(map[string]any)
		for _, key := range []string{"apiVersion", "kind", "metadata"} {
			delete(c.Scheduler, key)
		}
	case d.Name() == "":
		root.at("metadata.name").errorf("is missing")
	default:
		c.Objects = append(c.Objects, d)
	}
}

// honourer is a provider that acts on fields with a `cloud` tag. Honours lists their paths without
// indexes, those of a group with the prefix "group." in place of "spec.".
type honourer interface{ Honours() []string }

// Judge returns the function that classes the cloud-specific fields of a kind of document.
func Judge(providers map[string]cloud.Provider, cloudName, kind string) func(string, *schema.Field) (schema.Class, string) {
	if !slices.Contains(Clouds(), cloudName) {
		return nil
	}
	return func(path string, f *schema.Field) (schema.Class, string) {
		provider, available := providers[cloudName]
		switch h, ok := provider.(honourer); {
		case ok && slices.Contains(h.Honours(), FieldPath(kind, path)):
		// Without its pod network a cluster would get another, which is not harmless.
		case !slices.Contains(f.Clouds, cloudName) && strings.HasPrefix(path, "spec.networking."):
			return schema.Unsupported, "this pod network works only on " + strings.Join(f.Clouds, " and ")
		case !slices.Contains(f.Clouds, cloudName):
			return schema.Obsolete, "it applies only on " + strings.Join(f.Clouds, " and ")
		case available:
			return schema.Unsupported, "Keelson cannot do this on " + cloudName
		}
		return schema.Honoured, ""
	}
}

// FieldPath returns the name by which providers and the docs know a field.
func FieldPath(kind, path string) string {
	if rest, ok := strings.CutPrefix(path, "spec."); ok && kind == spec.KindInstanceGroup {
		return "group." + rest
	}
	return path
}

func (c *checker) checkCloud() {
	name, p := c.Cluster.Spec.CloudProvider, c.spec.at("cloudProvider")
	switch {
	case name == "":
		p.errorf("is missing; use one of %s", strings.Join(Clouds(), ", "))
	case !slices.Contains(Clouds(), name):
		p.check(unsupportedCloud(name))
	}
}

// completeForCloud adds the provider's defaults to a sound spec, and checks the addresses that it chose.
// A line of the provider's error is placed by its start: "spec.PATH: ", which may follow "group NAME: ".
func (c *checker) completeForCloud() {
	provider := c.opts.Providers[c.Cluster.Spec.CloudProvider]
	if provider == nil || len(c.report.Errors) > 0 {
		return
	}
	err := provider.Complete(c.Cluster, c.Groups)
	if err == nil {
		c.checkNetwork()
		return
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		p := c.spec.at("cloudProvider")
		for _, g := range c.Groups {
			if rest, ok := strings.CutPrefix(line, "group "+g.Metadata.Name+": "); ok {
				p, line = c.sources[g], rest
			}
		}
		if path, message, ok := strings.Cut(line, ": "); ok && strings.HasPrefix(path, "spec.") && !strings.Contains(path, " ") {
			p.path, line = path, message
		}
		p.errorf("%s", line)
	}
}
