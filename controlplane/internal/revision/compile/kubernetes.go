package compile

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson/keelson/controlplane/internal/spec/component"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

const roleLabelPrefix = "node-role.kubernetes.io/"

var roleNames = map[spec.Role]string{spec.RoleControlPlane: "control-plane", spec.RoleAPIServer: "api-server", spec.RoleNode: "node"}

// node adds the role's label, and keeps workloads and balancers off machines that run an API server.
func (in *Input) node(g *spec.InstanceGroup) nodeconfig.Node {
	role := roleLabelPrefix + roleNames[g.Spec.Role]
	labels := map[string]string{role: "", spec.GroupLabel: g.Metadata.Name}
	node := component.Node(in.Cluster, g)
	// Where no machine can be launched, a cluster without workers is meant to run its workloads itself.
	alone := in.Cloud.Lacks.Launch && !slices.ContainsFunc(in.Groups, func(other *spec.InstanceGroup) bool {
		return other.Spec.Role == spec.RoleNode && len(other.Spec.Hosts) > 0
	})
	if g.Spec.Role != spec.RoleNode && !alone {
		labels["node.kubernetes.io/exclude-from-external-load-balancers"] = ""
		if !slices.ContainsFunc(node.Taints, func(t nodeconfig.Taint) bool { return t.Key == role }) {
			node.Taints = append(node.Taints, nodeconfig.Taint{Key: role, Effect: "NoSchedule"})
		}
	}
	maps.Copy(labels, node.Labels)
	node.Labels = labels
	return node
}

func (in *Input) kubeletDefaults() spec.Settings {
	c := &in.Cluster.Spec
	return spec.Settings{
		"clusterDNS":    []any{c.KubeDNS.ServerIP},
		"clusterDomain": c.ClusterDNSDomain,
		"authentication": spec.Settings{
			"anonymous": spec.Settings{"enabled": false},
			"webhook":   spec.Settings{"enabled": true},
		},
		"authorization": spec.Settings{"mode": "Webhook"},
	}
}

func flags(values map[string]string) nodeconfig.Flags {
	out := nodeconfig.Flags{}
	for name, value := range values {
		out[name] = []string{value}
	}
	return out
}

func (in *Input) control(role spec.Role) *nodeconfig.Control {
	if role == spec.RoleNode {
		return nil
	}
	c := &in.Cluster.Spec
	control := &nodeconfig.Control{
		APIServer:  component.APIServer(in.Cluster, in.apiServerFlags(role)),
		SANs:       in.sans(),
		Encryption: in.Encryption,
	}
	control.APIServer.Image = in.image(control.APIServer.Image, in.Bundle.Images.APIServer)
	if in.Adoption != nil {
		control.APIServer.Annotations = in.Adoption.Annotations
	}
	if role != spec.RoleControlPlane {
		return control
	}
	defaults := map[string]string{
		"cluster-name":                    in.Cluster.Metadata.Name,
		"allocate-node-cidrs":             "true",
		"cluster-cidr":                    c.PodCIDR,
		"service-cluster-ip-range":        c.ServiceClusterIPRange,
		"use-service-account-credentials": "true",
		"profiling":                       "false",
		// At upstream's 20 a second, fetching its controllers' tokens holds up each start for four seconds.
		"kube-api-qps":   "100",
		"kube-api-burst": "200",
	}
	if cloud.HasPodPrefixes(c) { // protokube gives each Node its range.
		delete(defaults, "allocate-node-cidrs")
		delete(defaults, "cluster-cidr")
	}
	manager := component.ControllerManager(in.Cluster, flags(defaults))
	manager.Image = in.image(manager.Image, in.Bundle.Images.ControllerManager)
	scheduler := component.Scheduler(in.Cluster, nil, in.Scheduler)
	scheduler.Image = in.image(scheduler.Image, in.Bundle.Images.Scheduler)
	control.ControllerManager, control.Scheduler = &manager, &scheduler
	return control
}

func (in *Input) apiServerFlags(role spec.Role) nodeconfig.Flags {
	c := &in.Cluster.Spec
	issuer := in.Platform.Issuer
	if issuer == "" {
		issuer = "https://" + nodeconfig.APIName(in.Cluster.Metadata.Name)
	}
	values := map[string]string{
		"service-cluster-ip-range":           c.ServiceClusterIPRange,
		"authorization-mode":                 "Node,RBAC",
		"enable-admission-plugins":           component.AdmissionPlugins,
		"anonymous-auth":                     "false",
		"allow-privileged":                   "true",
		"profiling":                          "false",
		"service-account-issuer":             issuer,
		"api-audiences":                      "kubernetes.svc.default",
		"kubelet-preferred-address-types":    "InternalIP",
		"requestheader-allowed-names":        "aggregator",
		"requestheader-username-headers":     "X-Remote-User",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",
	}
	if in.Platform.Issuer != "" {
		values["service-account-jwks-uri"] = issuer + "/openid/v1/jwks"
	}
	if c.Authorization.AlwaysAllow != nil {
		values["authorization-mode"] = "AlwaysAllow"
	}
	// The API server refuses a mode beside a file of authorizers.
	if component.APIServer(in.Cluster, nil).Flags["authorization-config"] != nil {
		delete(values, "authorization-mode")
	}
	for _, etcd := range c.EtcdClusters {
		switch urls := etcdServers(role, etcd); etcd.Name {
		case "main":
			values["etcd-servers"] = strings.Join(urls, ",")
		case "events":
			values["etcd-servers-overrides"] = "/events#" + strings.Join(urls, ";")
		}
	}
	return flags(values)
}

// etcdServers returns the machine's own member or, for an API server without one, every member.
func etcdServers(role spec.Role, etcd spec.EtcdCluster) []string {
	port, _ := nodeconfig.EtcdPorts(etcd.Name)
	if role == spec.RoleControlPlane {
		return []string{fmt.Sprintf("https://127.0.0.1:%d", port)}
	}
	var urls []string
	for _, m := range etcd.Members {
		urls = append(urls, fmt.Sprintf("https://%s:%d", nodeconfig.EtcdName(etcd.Name, m.Name), port))
	}
	slices.Sort(urls)
	return urls
}

func (in *Input) sans() []string {
	c := &in.Cluster.Spec
	sans := []string{
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + c.ClusterDNSDomain,
		nodeconfig.APIName(in.Cluster.Metadata.Name), c.MasterPublicName,
	}
	if services, err := netip.ParsePrefix(iplist.Primary(c.ServiceClusterIPRange)); err == nil {
		sans = append(sans, services.Masked().Addr().Next().String())
	}
	if c.API.VirtualIP != "" {
		sans = append(sans, c.API.VirtualIP)
	}
	return union(sans, c.AdditionalSANs)
}
