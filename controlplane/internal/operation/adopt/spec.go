package adopt

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/release/versions"
	"github.com/keelson/keelson/pkg/spec"
)

// effective lists the fields that running pods, tokens or clients depend on. Each is written into the spec with the value that
// kOps gave it, so that no default of Keelson's can differ.
const effective = `kubernetesVersion networkCIDR nonMasqueradeCIDR podCIDR serviceClusterIPRange clusterDNSDomain kubeDNS.serverIP
	masterPublicName dnsZone topology.dns.type authorization api.loadBalancer.type api.loadBalancer.class kubeProxy.enabled
	kubeAPIServer.serviceAccountIssuer kubeAPIServer.serviceAccountJWKSURI kubeAPIServer.additionalServiceAccountIssuers kubeAPIServer.apiAudiences`

const (
	// inheritedLabel is on the Nodes that have kOps' static kube-proxy, and keeps Keelson's DaemonSet off them.
	inheritedLabel = "keelson.dev/inherited"
	// cloudConfig is the file that kOps' cloud controller mounts from each control-plane machine.
	cloudConfig     = "kops-cloud-config"
	cloudController = "aws-cloud-controller-manager"
)

// put sets the field at a dotted path under a mapping, and makes the mappings on the way.
func put(at *yaml.Node, path string, value *yaml.Node) {
	keys := strings.Split(path, ".")
	for _, key := range keys[:len(keys)-1] {
		if document.IsNull(document.Child(at, key)) {
			document.Put(at, key, document.Mapping())
		}
		at = document.Child(at, key)
	}
	document.Put(at, keys[len(keys)-1], value)
}

func text(value string) *yaml.Node { return document.Scalar(document.TagString, value) }

func items(list *yaml.Node) []*yaml.Node {
	if document.IsNull(list) {
		return nil
	}
	return list.Content
}

func textAt(n *yaml.Node, keys ...string) string { return (&document.Document{Root: n}).Text(keys...) }

// add appends to a list of the Cluster's spec.
func add[T any](doc *document.Document, field string, values ...T) error {
	more, err := document.NodeOf(values)
	if err == nil && len(values) > 0 {
		more.Content = append(slices.Clone(items(doc.At("spec."+field))), more.Content...)
		put(doc.Root, "spec."+field, more)
	}
	return err
}

// drop removes items from a list of the Cluster's spec, and with the last of them the list.
func drop(doc *document.Document, field string, goes func(*yaml.Node) bool) {
	list := doc.At("spec." + field)
	if document.IsNull(list) {
		return
	}
	if list.Content = slices.DeleteFunc(list.Content, goes); len(list.Content) == 0 {
		document.Remove(doc.At("spec"), field)
	}
}

func clusterOf(docs []*document.Document) *document.Document {
	return cluster.OfKind(docs, spec.KindCluster)[0]
}

// translate makes kOps' documents say what is in force.
func translate(docs []*document.Document, completed *document.Document) {
	for _, d := range docs {
		if metadata := d.At("metadata"); cluster.KindOf(d) != "" && metadata != nil {
			document.Remove(metadata, "creationTimestamp")
			document.Remove(metadata, "generation")
		}
	}
	doc, completed := clusterOf(docs), completed.Clone()
	for field := range strings.FieldsSeq(effective) {
		if value := completed.At("spec." + field); !document.IsNull(value) {
			put(doc.Root, "spec."+field, value)
		}
	}
	for _, field := range []string{"configBase", "keyStore", "secretStore"} {
		document.Remove(doc.At("spec"), field)
	}
	for i, etcd := range items(doc.At("spec.etcdClusters")) {
		document.Remove(etcd, "backups")
		// The version stays within its minor, or kOps could not have the data back. Keelson's own default is a 3.6.
		version := textAt(completed.At(fmt.Sprintf("spec.etcdClusters[%d]", i)), "version")
		switch document.Remove(etcd, "version"); {
		case versions.Series(version) == versions.Series(cluster.OldestEtcd) && versions.Older(version, cluster.OldestEtcd):
			put(etcd, "version", text(cluster.OldestEtcd))
		case versions.Minor(version) != 6:
			put(etcd, "version", text(version))
		}
		for _, member := range items(document.Child(etcd, "etcdMembers")) {
			if textAt(member, "encryptedVolume") == "" { // kOps' default, and not Keelson's
				put(member, "encryptedVolume", document.Scalar(document.TagBool, "false"))
			}
		}
	}
}

// place gives each member the group whose machine holds its volume. Within a zone, etcd-manager takes any that is free.
func place(doc *document.Document, volumes []cloud.Volume) {
	for _, etcd := range items(doc.At("spec.etcdClusters")) {
		for _, member := range items(document.Child(etcd, "etcdMembers")) {
			for _, v := range volumes {
				if v.Etcd == textAt(etcd, "name") && v.Member == textAt(member, "name") && v.Group != "" {
					put(member, "instanceGroup", text(v.Group))
				}
			}
		}
	}
}

// coexist adds what lets Keelson's machines run beside kOps' addons and workers. addons are those that Keelson would install.
func coexist(doc *document.Document, addons []string) error {
	var patches []spec.AddonPatch
	if slices.Contains(addons, "kube-proxy") {
		patch := spec.AddonPatch{Addon: "kube-proxy", Kind: "DaemonSet", Name: "kube-proxy"}
		err := yaml.Unmarshal([]byte(`spec: {template: {spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  {nodeSelectorTerms: [{matchExpressions: [{key: `+inheritedLabel+`, operator: DoesNotExist}]}]}}}}}}`), &patch.Patch)
		if patches = append(patches, patch); err != nil {
			return err
		}
	}
	theirs := slices.DeleteFunc(slices.Clone(addons), func(name string) bool { return slices.Contains(ownAddons(), name) })
	file := spec.FileAsset{Name: cloudConfig, Path: "/etc/kubernetes/cloud.config", Mode: "0644", Roles: []spec.Role{spec.RoleControlPlane}, Content: "[global]\n"}
	return errors.Join(add(doc, "addonPatches", patches...), add(doc, "unmanagedAddons", theirs...), add(doc, "fileAssets", file))
}

// ownAddons returns those that Keelson's machines need from the start. Neither has an object of kOps'.
func ownAddons() []string { return []string{"kube-proxy", "rbac"} }

// standAlone takes out what coexist added, but for the addons that are still unmanaged and what they need.
func standAlone(doc *document.Document) {
	drop(doc, "addonPatches", func(patch *yaml.Node) bool {
		written, _ := yaml.Marshal(patch) // It was read as YAML.
		return strings.Contains(string(written), inheritedLabel)
	})
	if !slices.ContainsFunc(items(doc.At("spec.unmanagedAddons")), func(n *yaml.Node) bool { return n.Value == cloudController }) {
		drop(doc, "fileAssets", func(file *yaml.Node) bool { return textAt(file, "name") == cloudConfig })
	}
}
