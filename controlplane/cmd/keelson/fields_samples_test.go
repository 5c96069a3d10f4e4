package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"

	"github.com/keelson/keelson/controlplane/internal/spec/addonfiles"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/controlplane/internal/spec/schema"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/tests/testenv/cloudtest"
	"github.com/keelson/keelson/tests/testenv/imagestest"
)

// valuesFor returns the values of the longest key that ends a field's path, or else those that its type suggests.
func valuesFor(values map[string][]string, path string, f *schema.Field) []string {
	for rest := path; rest != ""; _, rest, _ = strings.Cut(rest, ".") {
		if own, ok := values[rest]; ok {
			return own
		}
	}
	switch {
	case f.Enum != nil:
		return f.Enum
	case f.Kind == schema.Bool:
		return cloudtest.Samples("bool")
	case f.Kind == schema.Int, f.Kind == schema.Number:
		return cloudtest.Samples("int")
	case f.Kind == schema.Map && f.Elem.Kind == schema.Bool:
		return []string{"{Sample: false}"}
	case f.Open:
		return cloudtest.Samples("map")
	case f.Kind == schema.Object:
		return cloudtest.Samples("struct")
	}
	return cloudtest.Samples(string(f.Kind))
}

// selectors holds two settings for each field that picks something, and so cannot change alone.
var selectors = map[string][]settings{
	"spec.networking.builtin": {{"spec.networking": "{builtin: {}}"}, {"spec.networking": "{cni: {}}"}},
	"spec.networking.kubenet": {{"spec.networking": "{kubenet: {}}"}, {"spec.networking": "{cni: {}}"}},
	"spec.networking.kopeio":  {{"spec.networking": "{kopeio: {}}"}, {"spec.networking": "{cni: {}}"}},
	"spec.authorization.rbac": {{"spec.authorization": "{rbac: {}}"}, {"spec.authorization": "{alwaysAllow: {}}"}},
	"spec.etcdClusters.name": {
		{"spec.etcdClusters": "[{name: main, cpuRequest: 1, etcdMembers: &m [{name: a, instanceGroup: control-plane}]}, {name: events, etcdMembers: *m}]"},
		{"spec.etcdClusters": "[{name: events, cpuRequest: 1, etcdMembers: &m [{name: a, instanceGroup: control-plane}]}, {name: main, etcdMembers: *m}]"},
	},
	"spec.etcdClusters.etcdMembers.instanceGroup": {
		{"spec.etcdClusters.etcdMembers": "[{name: a, instanceGroup: control-plane}, {name: b, instanceGroup: nodes}, {name: c, instanceGroup: spare}]",
			"group.role": "ControlPlane", "spare.role": "ControlPlane"},
		{"spec.etcdClusters.etcdMembers": "[{name: a, instanceGroup: nodes}, {name: b, instanceGroup: control-plane}, {name: c, instanceGroup: spare}]"},
	},
	"spec.unmanagedAddons":    {{}, {"spec.unmanagedAddons": "[limit-range]"}},
	"spec.addonPatches.addon": {{}, {"spec.addonPatches.addon": "kube-proxy", "spec.addonPatches.kind": "DaemonSet", "spec.addonPatches.name": "kube-proxy"}},
	"spec.addonPatches.kind":  {{}, {"spec.addonPatches.kind": "PodDisruptionBudget"}},
	"spec.addonPatches.name":  {{}, {"spec.addonPatches.kind": "Deployment", "spec.addonPatches.name": "coredns"}},
}

// samples returns the values of fields that take only certain ones, and what else must be set for a field to matter.
func samples(t *testing.T) (map[string][]string, map[string]settings) {
	files := httptest.NewServer(http.HandlerFunc(imagestest.Releases))
	t.Cleanup(files.Close)
	charts := serveCharts(t)
	values := map[string][]string{
		"spec.cloudProvider": {"aws"}, "spec.kubernetesVersion": {"1.33.4"},
		"spec.nonMasqueradeCIDR": {"10.128.0.0/9"}, "spec.podCIDR": {"10.128.0.0/9"}, "spec.serviceClusterIPRange": {"10.96.0.0/16"},
		"etcdClusters.version": {"3.6.1"},
		"listenMetricsURLs":    {"['http://127.0.0.1:8081']"}, "listenClientHTTPURLs": {"['http://127.0.0.1:8082']"},
		"env.name": {"A", "B"}, "proxyMode": {"nftables"}, "nodeCIDRMaskSize": {"25"}, "taints": {"['a:NoSchedule']"},
		"containerd.version": {"2.1.4"}, "runc.version": {"1.3.0"}, "configOverride": {"version = 3"},
		"registryMirrors": {"{docker.io: ['https://mirror.invalid']}"}, "fileRepository": {files.URL},
		"path": {"/sample"}, "device": {"/dev/sdc"}, "roles": {"[Bastion]"}, "mode": {"'0600'"}, "group.role": {"APIServer"},
		"sysctlParameters": {"[vm.swappiness=1]"}, "image": {"sample:1", "sample:2"},

		"addons.manifest": {"https://a.invalid/a.yaml"}, "addons.version": {"2.0.0"}, "addons.chart": {"two"},
		"addons.repository": {charts + "/other"}, "addons.dependsOn": {"[coredns]"},
		"addonPatches.patch": {"{metadata: {labels: {a: c}}}"},
		"serverIP":           {"100.64.0.11"}, "upstreamNameservers": {"[192.0.2.1]"}, "stubDomains": {"{a.invalid: [192.0.2.1]}"},
		"tolerations": {"[{operator: Exists}]"}, "affinity": {"{nodeAffinity: {}}"},
		"externalDns.provider": {"none"}, "customPriorityExpanderConfig": {"{1: [a]}"},
	}
	container := "[{name: hook, execContainer: {image: sample}}]"
	onAWS := func(more settings) settings {
		more["spec.cloudProvider"] = "aws"
		return more
	}
	autoscaler := onAWS(settings{"spec.clusterAutoscaler": "{enabled: true, expander: priority}"})
	given := map[string]settings{
		"spec.hooks.execContainer":  {"spec.hooks": container},
		"group.hooks.execContainer": {"group.hooks": container},

		"spec.addons":          {"spec.addons": fmt.Sprintf("[{name: mine, chart: one, version: 1.0.0, repository: '%s'}]", charts)},
		"spec.addons.manifest": {"spec.addons": "[{manifest: 'https://b.invalid/b.yaml'}]"},

		"spec.networking.cilium":   {"spec.networking.cilium": "{}"},
		"spec.networking.calico":   {"spec.networking.calico": "{}"},
		"spec.networking.flannel":  {"spec.networking.flannel": "{}"},
		"spec.metricsServer":       {"spec.metricsServer.enabled": "true"},
		"spec.certManager":         {"spec.certManager.enabled": "true"},
		"spec.snapshotController":  {"spec.snapshotController.enabled": "true"},
		"spec.nodeProblemDetector": {"spec.nodeProblemDetector.enabled": "true"},
		"spec.externalDns":         onAWS(settings{"spec.externalDns.provider": "external-dns"}),
		"spec.clusterAutoscaler":   autoscaler,
		"group.autoscale":          autoscaler,
		"group.autoscalePriority":  autoscaler,
	}
	sampleSources(t, values, given)
	values["cilium.encryptionType"], values["flannel.backend"] = []string{"wireguard"}, []string{"host-gw"}
	return values, given
}

// sampleSources adds the samples of the fields that say where programs come from.
func sampleSources(t *testing.T, values map[string][]string, given map[string]settings) {
	const image = "example.com/etcd:1"
	t.Setenv("KEELSON_REGISTRY_MIRROR", imagestest.Registry(t, image))
	values["etcdClusters.image"] = []string{image}
	given["spec.etcdClusters.image"] = settings{"spec.etcdClusters": "[{name: main, version: 3.6.1, etcdMembers: [{name: a, instanceGroup: control-plane}]}]"}
	values["cilium.ipam"], given["spec.networking.cilium.ipam"] = []string{"eni"}, settings{"spec.cloudProvider": "aws"}
	values["certManager.featureGates"] = []string{"{Sample: true}"}
	given["spec.containerd.nvidiaGPU"] = settings{"group.containerd.nvidiaGPU.enabled": "true"}
	given["group.containerd.nvidiaGPU"] = given["spec.containerd.nvidiaGPU"]
	arm := filepath.Join(os.Getenv("KEELSON_PROGRAMS"), "linux-arm64")
	must(t, os.MkdirAll(arm, 0o755))
	for _, name := range []string{asset.Nodeup, asset.Protokube} {
		must(t, os.WriteFile(filepath.Join(arm, name), []byte(name), 0o755))
	}
	hash := func(digit string) string { return strings.Repeat(digit, 64) }
	for _, arch := range []string{"Amd64", "Arm64"} {
		values["url"+arch], values["hash"+arch] = []string{"https://b.invalid/file"}, []string{hash("b")}
		for _, field := range []string{"spec.containerd.packages", "spec.containerd.runc.packages"} {
			own := settings{field: fmt.Sprintf("{url%s: 'https://a.invalid/file', hash%[1]s: %s}", arch, hash("a")), "group.image": arch}
			given[field+".url"+arch], given[field+".hash"+arch] = own, own
		}
	}
}

// sampleAddonFiles gives valuesFiles a file, and digest the stored copy of what that file held before.
func (p *prover) sampleAddonFiles(t *testing.T) {
	file := filepath.Join(t.TempDir(), "values.yaml")
	addons := strings.Replace(p.given["spec.addons"]["spec.addons"], "}]", ", valuesFiles: ['"+file+"']}]", 1)
	docs, err := document.Parse("sample", []byte("{apiVersion: kops.k8s.io/v1alpha2, kind: Cluster, spec: {addons: "+addons+"}}"))
	must(t, errors.Join(err, os.WriteFile(file, []byte("a: stored"), 0o600)))
	must(t, addonfiles.Take(docs, nil).Err())
	must(t, errors.Join(addonfiles.Put(t.Context(), p.cluster.State.Store, docs), os.WriteFile(file, []byte("a: later"), 0o600)))
	p.values["addons.valuesFiles"], p.values["addons.digest"] = []string{"['" + file + "']"}, []string{docs[0].At("spec.addons[0].digest").Value}
	p.given["spec.addons.digest"] = settings{"spec.addons": addons}
}

// serveCharts serves a repository at / and another at /other. Each chart shows where it is from, and its values.
func serveCharts(t *testing.T) string {
	root := t.TempDir()
	for _, dir := range []string{root, filepath.Join(root, "other")} {
		index := "apiVersion: v1\nentries:\n"
		for _, name := range []string{"one", "two"} {
			index += "  " + name + ":\n"
			for _, version := range []string{"1.0.0", "2.0.0"} {
				template := fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {from: '%s %s', values: {{ toJson .Values | quote }}}}", dir, name)
				archive, err := chartutil.Save(&chart.Chart{
					Metadata:  &chart.Metadata{APIVersion: chart.APIVersionV2, Name: name, Version: version},
					Templates: []*common.File{{Name: "templates/all.yaml", Data: []byte(template)}},
				}, dir)
				must(t, err)
				digest, err := asset.Digest(archive)
				must(t, err)
				index += fmt.Sprintf("  - {version: %s, digest: '%s', urls: [%s]}\n", version, digest, filepath.Base(archive))
			}
		}
		must(t, os.WriteFile(filepath.Join(dir, "index.yaml"), []byte(index), 0o644))
	}
	server := httptest.NewServer(http.FileServer(http.Dir(root)))
	t.Cleanup(server.Close)
	return server.URL
}
