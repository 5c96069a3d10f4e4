package chart_test

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/keelson/keelson/controlplane/internal/revision/chart"
	"github.com/keelson/keelson/controlplane/internal/revision/chart/upstream"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/platform"
	"github.com/keelson/keelson/internal/stored/pins"
	"github.com/keelson/keelson/pkg/spec"
)

// standIn shows its values, and has the workloads that are patched. It proves what the pinned
// charts are given, not what they make of it.
const standIn = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: values}, values: {{ toJson .Values }}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: {{ .Release.Name }}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: kube-flannel-ds}, spec: {template: {spec: {containers: [{name: kube-flannel, image: flannel}]}}}}`

func pinned(t *testing.T, fields string) chart.Input {
	t.Helper()
	in := input(t, fields)
	releases, err := upstream.Releases(in.Cluster, in.Groups, in.Drivers, nil, nil)
	must(t, err)
	archives := map[string][]byte{}
	for _, r := range releases {
		name := r.Chart[strings.LastIndex(r.Chart, "/")+1:]
		archives[name+" "+r.Version] = pack(t, writeFiles(t, map[string]string{
			"Chart.yaml": fmt.Sprintf("{apiVersion: v2, name: %s, version: %s}", name, r.Version), "templates/all.yaml": standIn,
		}))
		if r.CRDChart != "" {
			archives[r.CRDChart+" "+r.Version] = pack(t, writeFiles(t, map[string]string{
				"Chart.yaml":         fmt.Sprintf("{apiVersion: v2, name: %s, version: %s}", r.CRDChart, r.Version),
				"templates/crd.yaml": "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: from-{{ .Chart.Version }}}}",
			}))
		}
	}
	repository, _ := serve(t, archives)
	in.Repository = repository.URL
	return in
}

const onAWS = "cloudProvider: aws, subnets: [{name: a, zone: us-gov-west-1a}], "

func TestThePinnedChartsGetTheirValuesFromTheSpec(t *testing.T) {
	const api = "api.internal.demo.k8s.local"
	for name, tc := range map[string]struct {
		spec string
		want []string
	}{
		"cilium": {"kubeProxy: {enabled: false}, networking: {cilium: {clusterName: a.b, disableMasquerade: true, hubble: {enabled: true, metrics: [drop, 'dns:a,b']}, values: {MTU: 1400, ipam: {mode: eni}}}}",
			[]string{"k8sServiceHost:" + api, "k8sServicePort:443", "kubeProxyReplacement:true", "name:a-b", "enableIPv4Masquerade:false", "hubble:map[enabled:true metrics:map[enabled:[drop dns:a,b]]", "MTU:1400", "mode:eni", "!tolerations"}},
		"calico":              {"networking: {calico: {bpfEnabled: true, mtu: 1400}}", []string{"host:" + api, "cidr:100.96.0.0/11", "encapsulation:VXLAN", "linuxDataplane:BPF", "mtu:1400"}},
		"flannel":             {"kubeProxy: {proxyMode: nftables}, networking: {flannel: {backend: vxlan}}", []string{"podCidr:100.96.0.0/11", "backend:vxlan", "enableNFTables:true"}},
		"cert-manager":        {"certManager: {enabled: true, defaultIssuer: mine, image: 'host:5000/cm:v1'}", []string{"crds:map[enabled:true]", "--default-issuer-name=mine", "repository:host:5000/cm tag:v1"}},
		"metrics-server":      {"certManager: {enabled: true, managed: false}, metricsServer: {enabled: true, insecure: false, cpuRequest: 1}", []string{"type:cert-manager", "replicas:2", "requests:map[cpu:1]", "!kubelet-insecure"}},
		"snapshot-controller": {"snapshotController: {enabled: true, chartVersion: 9.9.9}", []string{"replicaCount:2"}},
		"external-dns": {onAWS + "externalDns: {provider: external-dns, watchIngress: false}", []string{"provider:map[name:aws]", "value:us-gov-west-1]", "sources:[service pod]", "txtOwnerId:kops-demo.k8s.local",
			"policy:sync", "--compatibility=kops-dns-controller"}},
		"cluster-autoscaler": {onAWS + "clusterAutoscaler: {enabled: true, skipNodesWithSystemPods: false, expander: priority, customPriorityExpanderConfig: {100: [.*high.*]}}",
			[]string{"awsRegion:us-gov-west-1 ", "tag:v1.34.5", "skip-nodes-with-system-pods:false", `expanderPriorities:100: [".*high.*"]`, "hostNetwork:true", "!resourceclaims"}},
		"node-problem-detector": {"nodeProblemDetector: {enabled: true, memoryLimit: 100Mi}", []string{"limits:map[memory:100Mi]", "!docker"}},
	} {
		t.Run(name, func(t *testing.T) {
			in := pinned(t, "{"+tc.spec+"}")
			if strings.HasPrefix(tc.spec, onAWS) {
				p, err := platform.Describe(platform.Input{Cluster: in.Cluster, Region: "us-gov-west-1", StoreURL: "s3://state/demo"})
				must(t, err)
				in.Cloud = slices.DeleteFunc(p.Addons, func(a cloud.Addon) bool { return a.Name != name })
			}
			files := render(t, in)
			contains(t, files.field(t, name, "ConfigMap", "values"), tc.want...)
			switch name {
			case "flannel":
				contains(t, files.field(t, name, "DaemonSet", "spec"), "name:KUBERNETES_SERVICE_HOST value:"+api, "image:flannel")
			case "external-dns":
				contains(t, files.field(t, name, "Deployment", "spec"), "hostNetwork:true")
			}
		})
	}
}

func TestExternalDNSKeepsToTheClustersZoneAndOffTheAPIsRecords(t *testing.T) {
	for fields, want := range map[string][]string{
		"masterPublicName: api.example.com, ": {"excludeDomains:[api.internal.demo.k8s.local api.example.com]", "!zone-id-filter", "!domainFilters"},
		"dnsZone: /hostedzone/Z123, ":         {"--zone-id-filter=Z123]", "!domainFilters"},
		"dnsZone: example.com., ":             {"domainFilters:[example.com]", "!zone-id-filter"},
	} {
		files := render(t, pinned(t, "{"+onAWS+fields+"externalDns: {provider: external-dns}}"))
		contains(t, files.field(t, "external-dns", "ConfigMap", "values"), want...)
	}
}

func TestChartsFollowKubernetesOneMinorVersionAtATime(t *testing.T) {
	for _, c := range []struct{ name, kubernetes, settings, published, chosen, want, behind string }{
		{name: "a new cluster", kubernetes: "1.36.3", want: "1.20.0"},
		{name: "an old Kubernetes", kubernetes: "1.32.3", want: "1.19.6"},
		{name: "the first step", kubernetes: "1.36.3", published: "1.18.12", want: "1.19.6", behind: "1.20.0"},
		{name: "twice without an update", kubernetes: "1.36.3", published: "1.18.12", chosen: "1.19.6", want: "1.19.6", behind: "1.20.0"},
		{name: "the second step", kubernetes: "1.36.3", published: "1.19.6", want: "1.20.0"},
		{name: "no step for an old Kubernetes", kubernetes: "1.32.3", published: "1.19.6", want: "1.19.6"},
		{name: "never back", kubernetes: "1.36.3", published: "1.22.1", want: "1.22.1"},
		{name: "the spec's own", kubernetes: "1.36.3", settings: "version: v1.20.3", published: "1.18.12", want: "1.20.3"},
	} {
		const pin = "chart/cilium"
		in := input(t, "{kubernetesVersion: "+c.kubernetes+", networking: {cilium: {"+c.settings+"}}}")
		in.Pins = &pins.Chooser{Upgrade: true, Published: map[string]string{pin: c.published}, Kept: map[string]string{pin: cmp.Or(c.chosen, c.published)}}
		got, err := chart.Versions(in)
		if must(t, err); got["cilium"] != c.want || in.Pins.Behind()[pin] != c.behind {
			t.Errorf("%s: got %s on the way to %q, want %s and %q", c.name, got["cilium"], in.Pins.Behind()[pin], c.want, c.behind)
		}
	}
}

func TestTheAutoscalerMayListWhatItWaitsFor(t *testing.T) {
	for fields, want := range map[string]string{
		"kubernetesVersion: 1.35.0, clusterAutoscaler: {enabled: true, chartVersion: 9.52.1}": "resourceclaims",
		"kubernetesVersion: 1.34.3, clusterAutoscaler: {enabled: true, chartVersion: 9.52.1}": "!resourceclaims",
		"kubernetesVersion: 1.35.0, clusterAutoscaler: {enabled: true}":                       "!resourceclaims", // the chart's own role has them
	} {
		contains(t, render(t, pinned(t, "{"+onAWS+fields+"}")).field(t, "cluster-autoscaler", "ConfigMap", "values"), want)
	}
}

func TestCiliumWithIPsecNeedsItsKeys(t *testing.T) {
	const keys = "{apiVersion: v1, kind: Secret, metadata: {name: cilium-ipsec-keys, namespace: %s}}"
	for _, c := range []struct {
		settings, objects string
		starts            bool
	}{
		{"enableEncryption: true", "", false},
		{"enableEncryption: true, encryptionType: ipsec", fmt.Sprintf(keys, "default"), false},
		{"values: {encryption: {enabled: true}}", "", false},
		{"enableEncryption: true", fmt.Sprintf(keys, "kube-system"), true},
		{"enableEncryption: true, encryptionType: wireguard", "", true},
		{"enableEncryption: true, values: {encryption: {ipsec: {secretName: mine}}}", "", true},
	} {
		in := pinned(t, "networking: {cilium: {"+c.settings+"}}")
		if in.Objects = []byte(c.objects); c.starts {
			render(t, in)
		} else {
			refused(t, in, "kube-system/cilium-ipsec-keys", "wireguard")
		}
	}
}

func TestNoChartIsInstalledUnlessAsked(t *testing.T) {
	for _, fields := range []string{"networking: {cni: {}}", "metricsServer: {enabled: false}", "certManager: {enabled: true, managed: false}", "externalDns: {provider: dns-controller}"} {
		in := input(t, fields)
		if releases, err := upstream.Releases(in.Cluster, in.Groups, in.Drivers, nil, nil); err != nil || releases != nil {
			t.Errorf("%s: %v, %v", fields, releases, err)
		}
	}
}

func TestPinnedChartsRefuseWhatCannotWork(t *testing.T) {
	for fields, want := range map[string]string{
		"metricsServer: {enabled: true, insecure: false}": "needs certManager.enabled",
		"metricsServer: {enabled: true, image: untagged}": "needs a tag",
		"metricsServer: {enabled: true, values: text}":    "must be a mapping",
		"clusterAutoscaler: {enabled: true}":              "spec.clusterAutoscaler",
		"externalDns: {provider: external-dns}":           "values.provider.name",
		"networking: {flannel: {backend: udp}}":           "use vxlan",
	} {
		in := input(t, fields)
		if _, err := upstream.Releases(in.Cluster, in.Groups, in.Drivers, nil, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", fields, err, want)
		}
	}
}

func TestACloudAddsAddonsAndValues(t *testing.T) {
	in := pinned(t, "{"+onAWS+"clusterAutoscaler: {enabled: true, expander: priority, values: {both: user}}}")
	in.Groups[1].Spec.AutoscalePriority = 50
	in.Cloud = []cloud.Addon{
		{Addon: spec.Addon{Name: "cluster-autoscaler", Values: spec.Settings{"only": "cloud", "both": "cloud"}}},
		{Addon: spec.Addon{Name: "storage"}, Objects: []byte("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: disk}}")},
	}
	files := render(t, in)
	contains(t, files.field(t, "cluster-autoscaler", "ConfigMap", "values"), "only:cloud", "both:user")
	contains(t, files.field(t, "storage", "StorageClass", "metadata"), "name:disk")

	var priorities map[int][]string
	must(t, yaml.Unmarshal([]byte(files.field(t, "cluster-autoscaler", "ConfigMap", "values expanderPriorities")), &priorities))
	for group, want := range map[string]bool{
		"nodes.demo.k8s.local": true, "gpu-nodes.demo.k8s.local": false, "nodes-big.demo.k8s.local": false,
	} {
		if got := regexp.MustCompile(priorities[50][0]).MatchString(group); got != want {
			t.Errorf("%s matches %s: %t", priorities[50][0], group, got)
		}
	}
}

func TestCiliumInENIModeMasqueradesInBPFOnlyIfItCan(t *testing.T) {
	const bpf, iptables = "masquerade:true", "egressMasqueradeInterfaces"
	for name, c := range map[string]struct {
		settings, pin string
		want          []string
	}{
		"the default":          {want: []string{bpf, "!" + iptables}},
		"1.19":                 {pin: "1.19.6", want: []string{bpf, "!" + iptables}},
		"pinned at 1.18":       {pin: "1.18.12", want: []string{iptables, "!" + bpf}},
		"1.18 by name":         {settings: "version: v1.18.2", want: []string{iptables, "!" + bpf}},
		"1.18 with node ports": {settings: "enableNodePort: true", pin: "1.18.12", want: []string{bpf, "!" + iptables}},
		"1.18 with the values": {settings: "enableBPFMasquerade: true, values: {kubeProxyReplacement: true}", pin: "1.18.12", want: []string{bpf}},
		"1.18 and told to":     {settings: "enableBPFMasquerade: true", pin: "1.18.12", want: []string{"needs Cilium 1.19"}},
	} {
		t.Run(name, func(t *testing.T) {
			in := input(t, "{"+onAWS+"networking: {cilium: {ipam: eni, "+c.settings+"}}}")
			releases, err := upstream.Releases(in.Cluster, in.Groups, in.Drivers, nil, &pins.Chooser{Kept: map[string]string{"chart/cilium": c.pin}})
			contains(t, fmt.Sprint(releases, err), c.want...)
		})
	}
}
