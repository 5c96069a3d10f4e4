package upstream

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keelson/keelson/controlplane/internal/spec/component"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/release/versions"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

// A network must start on a node that is not Ready and has neither Services nor DNS. So each of
// these tolerates that node's taints, and reaches the API by the name in the node's /etc/hosts.
const apiPort = "443"

func (r *release) apiName() string { return nodeconfig.APIName(r.cluster.Metadata.Name) }

// nftables reports whether kube-proxy writes its rules there. A network must do the same, or neither sees the other's.
func (r *release) nftables() bool { return r.cluster.Spec.KubeProxy.Text("proxyMode") == "nftables" }

func cilium() pin {
	return pin{
		field:    "networking.cilium",
		chart:    spec.Addon{Name: "cilium", Chart: "cilium", Repository: "https://helm.cilium.io"},
		steps:    []step{{"1.19.6", 32}, {"1.20.0", 33}},
		settings: func(s *spec.ClusterSpec) spec.Settings { return s.Networking.Cilium },
		keys: append(resourceKeys("resources"), []Key{
			{"version", cloud.String, ""},
			{"ipam", cloud.String, ""},
			{"clusterName", cloud.String, ""},
			{"clusterID", cloud.Int, "cluster.id"},
			{"debug", cloud.Bool, "debug.enabled"},
			{"disableMasquerade", cloud.Bool, ""},
			{"enableBPFMasquerade", cloud.Bool, "bpf.masquerade"},
			{"enableNodePort", cloud.Bool, ""},
			{"enableHostFirewall", cloud.Bool, "hostFirewall.enabled"},
			{"enableL7Proxy", cloud.Bool, "l7Proxy"},
			{"enablePolicy", cloud.String, "policyEnforcementMode"},
			{"enableEndpointHealthChecking", cloud.Bool, "endpointHealthChecking.enabled"},
			{"enablePrometheusMetrics", cloud.Bool, "prometheus.enabled"},
			{"agentPrometheusPort", cloud.Int, "prometheus.port"},
			{"enableEncryption", cloud.Bool, "encryption.enabled"},
			{"encryptionType", cloud.String, "encryption.type"},
			{"nodeEncryption", cloud.Bool, "encryption.nodeEncryption"},
			{"cniExclusive", cloud.Bool, "cni.exclusive"},
			{"monitorAggregation", cloud.String, "bpf.monitorAggregation"},
			{"preallocateBPFMaps", cloud.Bool, "bpf.preallocateMaps"},
			{"bpfCTGlobalTCPMax", cloud.Int, "bpf.ctTcpMax"},
			{"bpfCTGlobalAnyMax", cloud.Int, "bpf.ctAnyMax"},
			{"bpfLBMapMax", cloud.Int, "bpf.lbMapMax"},
			{"bpfNATGlobalMax", cloud.Int, "bpf.natMax"},
			{"bpfNeighGlobalMax", cloud.Int, "bpf.neighMax"},
			{"bpfPolicyMapMax", cloud.Int, "bpf.policyMapMax"},
			{"agentPodAnnotations", cloud.Map, "podAnnotations"},
			{"operatorPodAnnotations", cloud.Map, "operator.podAnnotations"},
			{"hubble.enabled", cloud.Bool, "hubble.enabled"},
			{"hubble.metrics", cloud.List, "hubble.metrics.enabled"},
			{"gatewayAPI.enabled", cloud.Bool, "gatewayAPI.enabled"},
			{"ingress.enabled", cloud.Bool, "ingressController.enabled"},
			{"ingress.enforceHttps", cloud.Bool, "ingressController.enforceHttps"},
			{"ingress.enableSecretsSync", cloud.Bool, "ingressController.secretsNamespace.sync"},
			{"ingress.defaultLoadBalancerMode", cloud.String, "ingressController.loadbalancerMode"},
			{"ingress.loadBalancerAnnotationPrefixes", cloud.String, ""},
			{"ingress.sharedLoadBalancerServiceName", cloud.String, "ingressController.service.name"},
		}...),
		complete: completeCilium,
	}
}

func completeCilium(r *release) error {
	s := r.settings
	r.asked = cmp.Or(r.asked, strings.TrimPrefix(s.Text("version"), "v"))
	r.set("k8sServiceHost", r.apiName())
	r.set("k8sServicePort", apiPort)
	r.set("ipam.mode", "kubernetes")
	r.set("rollOutCiliumPods", true)
	r.set("operator.rollOutPods", true)
	r.set("operator.replicas", r.pair(spec.RoleControlPlane, spec.RoleNode))
	r.tolerateGroups()
	r.set("hubble.enabled", false)
	r.set("hubble.relay.enabled", s.Object("hubble").Enabled())
	r.set("hubble.peerService.clusterDomain", r.cluster.Spec.ClusterDNSDomain)
	nodePort, _ := s.Bool("enableNodePort")
	proxy, said := r.cluster.Spec.KubeProxy.Bool("enabled")
	replacesProxy := nodePort || said && !proxy
	r.set("kubeProxyReplacement", replacesProxy)
	if cloud.CiliumENI(&r.cluster.Spec) {
		r.useENI()
		if err := r.masqueradeENI(replacesProxy); err != nil {
			return err
		}
	}
	if off, said := s.Bool("disableMasquerade"); said {
		r.set("enableIPv4Masquerade", !off)
	}
	if cloud.HasPodPrefixes(&r.cluster.Spec) {
		r.routeCiliumIPv6()
	}
	if name := s.Text("clusterName"); name != "" {
		r.set("cluster.name", strings.ReplaceAll(name, ".", "-")) // the chart allows no dots
	}
	if prefixes := s.Text("ingress", "loadBalancerAnnotationPrefixes"); prefixes != "" {
		r.set("ingressController.ingressLBAnnotationPrefixes", strings.Fields(prefixes))
	}
	if needsIPsecKeys(s) {
		r.Secret = NeededSecret{ipsecKeys, errNoIPsecKeys}
	}
	return nil
}

// useENI has pods take their addresses from EC2's interfaces. The cloud adds what the operator needs to call EC2.
func (r *release) useENI() {
	r.set("eni.enabled", true)
	r.set("ipam.mode", "eni")
	r.set("routingMode", "native")
	// Only the control plane's machines have the rights.
	r.set("operator.nodeSelector", map[string]any{controlPlaneRole: ""})
	r.set("operator.replicas", r.pair(spec.RoleControlPlane))
}

// masqueradeENI prefers BPF to iptables. Before 1.19, an agent that is to masquerade in BPF starts only if it also serves node ports.
func (r *release) masqueradeENI(replacesProxy bool) error {
	values := r.settings.Object("values")
	nodePorts := cmp.Or(values.Text("kubeProxyReplacement"), strconv.FormatBool(replacesProxy)) == "true" || values.Object("nodePort").Enabled()
	off, _ := r.settings.Bool("disableMasquerade")
	possible := off || nodePorts || !versions.Older(r.chartVersion(), "1.19.0")
	// The chart turns this off here, and then no pod in a public subnet has a way out of the VPC.
	r.set("enableIPv4Masquerade", true)
	switch bpf, said := r.settings.Bool("enableBPFMasquerade"); {
	case bpf && !possible:
		return errors.New("enableBPFMasquerade needs Cilium 1.19 or later, or enableNodePort")
	case bpf || !said && possible:
		r.set("bpf.masquerade", true)
	default:
		r.set("egressMasqueradeInterfaces", "en+ eth+") // Else iptables goes by the node's range of pods, which none is in.
	}
	return nil
}

// tolerateGroups lets Cilium's operator run in groups that the spec taints, and still leave a cordoned node.
// The list replaces the chart's own, so it starts with the taints of a node that has no network yet.
func (r *release) tolerateGroups() {
	keys := sets.New[string]()
	for _, g := range r.groups {
		for _, taint := range component.Node(r.cluster, g).Taints {
			keys.Insert(taint.Key)
		}
	}
	if len(keys) == 0 {
		return
	}
	keys.Insert("node-role.kubernetes.io/control-plane", "node.kubernetes.io/not-ready", "node.cloudprovider.kubernetes.io/uninitialized")
	var tolerations []any
	for _, key := range sets.List(keys) {
		tolerations = append(tolerations, map[string]any{"key": key, "operator": "Exists", "effect": "NoSchedule"})
	}
	r.set("operator.tolerations", tolerations)
}

const ipsecKeys = "cilium-ipsec-keys"

var errNoIPsecKeys = errors.New("spec.networking.cilium: with IPsec no agent starts without the Secret kube-system/" + ipsecKeys +
	": add it to the cluster's files, or set encryptionType: wireguard, or name one that you keep yourself in values.encryption.ipsec.secretName")

// needsIPsecKeys reports whether Cilium will look for IPsec's keys under the chart's default name.
func needsIPsecKeys(s spec.Settings) bool {
	values := s.Object("values").Object("encryption")
	return cmp.Or(values.Text("enabled"), s.Text("enableEncryption")) == "true" &&
		cmp.Or(values.Text("type"), s.Text("encryptionType"), "ipsec") == "ipsec" && values.Text("ipsec", "secretName") == ""
}

func flannel() pin {
	return pin{
		field:    "networking.flannel",
		chart:    spec.Addon{Name: "flannel", Chart: "flannel", Repository: "https://flannel-io.github.io/flannel", Version: "v0.28.9"},
		settings: func(s *spec.ClusterSpec) spec.Settings { return s.Networking.Flannel },
		keys:     []Key{{"backend", cloud.String, "flannel.backend"}},
		complete: func(r *release) error {
			if r.settings.Text("backend") == "udp" {
				return errors.New("the backend udp needs a privileged pod, which the chart does not make: use vxlan")
			}
			r.set("podCidr", r.cluster.Spec.PodCIDR)
			r.set("flannel.enableNFTables", r.nftables())
			r.patchPod("DaemonSet", "kube-flannel-ds", map[string]any{"containers": []any{map[string]any{
				"name": "kube-flannel",
				"env": []any{
					map[string]any{"name": "KUBERNETES_SERVICE_HOST", "value": r.apiName()},
					map[string]any{"name": "KUBERNETES_SERVICE_PORT", "value": apiPort},
				},
			}}})
			return nil
		},
	}
}
