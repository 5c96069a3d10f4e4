// Package reserved lists the files, directories, units, ports and kernel settings that are Keelson's own on a machine.
// A spec may use none of them. Tests hold these tables against what nodeup and protokube use.
package reserved

import (
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// Scope says which machines have a thing.
type Scope int

// The scopes.
const (
	AllMachines  Scope = iota
	APIServers         // the roles ControlPlane and APIServer
	ControlPlane       // the role ControlPlane
)

// Has reports whether machines of a role are in the scope.
func (s Scope) Has(role nodeconfig.Role) bool {
	switch role {
	case nodeconfig.Bastion:
		return false
	case nodeconfig.Worker:
		return s == AllMachines
	case nodeconfig.APIServer:
		return s != ControlPlane
	}
	return true
}

// Kind says what else may use a path.
type Kind int

// The kinds of path.
const (
	// Private is a file, or a directory with all that is in it. Nothing else goes there, and no mount may hide it.
	Private Kind = iota
	// Data is a directory that only its service writes to. It may be on a disk of the user's.
	Data
	// Clock is a time daemon's file, which is Private while ntp.managed is on.
	Clock
)

// Path is a file or a directory.
type Path struct {
	Name  string
	Scope Scope
	Kind  Kind
	// Use completes the sentence "Keelson uses it for".
	Use string
}

// The data directories, unless the spec moves them.
const (
	ContainerdRoot  = "/var/lib/containerd"
	ContainerdState = "/run/containerd"
	KubeletRoot     = "/var/lib/kubelet"
	PodLogs         = "/var/log/pods"
)

// MirrorsDir holds a hosts.toml for each registry that has mirrors. The rest of it is the user's.
const MirrorsDir = "/etc/containerd/certs.d"

// ContainerdConfig is containerd's config file.
const ContainerdConfig = "/etc/containerd/config.toml"

// ContainerdSocket is where nodeup and the kubelet reach containerd.
const ContainerdSocket = ContainerdState + "/containerd.sock"

// CNIConfig is that of the built-in network. containerd uses the first config of this directory, by name.
const CNIConfig = "/etc/cni/net.d/10-keelson.conflist"

// ManifestDir holds the static pods. Users may add their own.
const ManifestDir = "/etc/kubernetes/manifests"

// Paths returns every reserved path.
func Paths() []Path {
	var all []Path
	add := func(scope Scope, kind Kind, use string, names ...string) {
		for _, name := range names {
			all = append(all, Path{name, scope, kind, use})
		}
	}
	add(AllMachines, Private, "the machine's identity and credentials", "/etc/keelson", "/etc/keelson-enrolment.json")
	add(AllMachines, Private, "its agents' state and programs", "/var/lib/keelson", "/run/keelson", "/opt/keelson")
	add(ControlPlane, Private, "etcd's volumes", "/var/lib/etcd")
	add(AllMachines, Private, "containerd's config (see containerd.configAdditions)", ContainerdConfig)
	add(AllMachines, Private, "the kubelet's config (see kubelet.config)",
		"/etc/kubernetes/kubelet.yaml", "/etc/kubernetes/kubelet-registration.env", "/etc/kubernetes/credential-providers.yaml")
	add(APIServers, Private, "the API server", ManifestDir+"/kube-apiserver.yaml", ManifestDir+"/"+StandbyPod+".yaml",
		"/etc/kubernetes/kube-apiserver/authentication.yaml", "/etc/kubernetes/kube-apiserver/hosts")
	add(ControlPlane, Private, "the controller manager", ManifestDir+"/kube-controller-manager.yaml")
	add(ControlPlane, Private, "the scheduler", ManifestDir+"/kube-scheduler.yaml", "/etc/kubernetes/kube-scheduler/config.yaml")
	add(AllMachines, Private, "the pod network", CNIConfig, "/opt/cni/bin/keelson-policy", "/run/keelson-ipam",
		"/etc/systemd/networkd.conf.d/10-keelson.conf", "/etc/systemd/network/05-keelson.network", "/etc/NetworkManager/conf.d/10-keelson.conf")
	add(AllMachines, Private, "the Amazon VPC CNI", "/etc/cloud/cloud.cfg.d/99-keelson-hotplug.cfg", "/etc/systemd/network/75-keelson-eni.network",
		"/etc/systemd/system/nm-cloud-setup.service.d/10-keelson.conf")
	add(AllMachines, Private, "updatePolicy", "/etc/apt/apt.conf.d/99keelson-updates", "/etc/systemd/system/dnf-automatic.service.d/10-keelson.conf")
	add(AllMachines, Private, "the API's name", "/etc/hosts")
	add(AllMachines, Private, "the kernel's settings (see sysctlParameters and kernelModules)",
		"/etc/sysctl.d/99-zz-keelson.conf", "/etc/modules-load.d/keelson.conf")
	add(AllMachines, Private, "graceful shutdown (see kubelet.shutdownGracePeriod)", "/etc/systemd/logind.conf.d/zz-keelson.conf")
	add(AllMachines, Private, "the journal's size", "/etc/systemd/journald.conf.d/10-keelson.conf")
	add(AllMachines, Clock, "time sync, unless ntp.managed is false", "/etc/chrony/chrony.conf", "/etc/chrony.conf",
		"/etc/ntpsec/ntp.conf", "/etc/ntp.conf", "/etc/systemd/timesyncd.conf.d/10-keelson.conf")
	add(AllMachines, Data, "containerd's data", ContainerdRoot, ContainerdState)
	add(AllMachines, Data, "the pods' volumes and logs", KubeletRoot+"/pods", PodLogs)

	for _, program := range []string{
		asset.Nodeup, asset.Kubelet, asset.Runc, asset.Containerd, "containerd-shim-runc-v2", "ctr", asset.ECRProvider, asset.GCPProvider,
	} {
		add(AllMachines, Private, "its program "+program, "/usr/local/bin/"+program)
	}
	for _, program := range []string{asset.Protokube, asset.Kubectl} {
		add(ControlPlane, Private, "its program "+program, "/usr/local/bin/"+program)
	}
	for _, unit := range Units() {
		// A file in either of the last two would win over Keelson's own.
		for _, dir := range []string{"/usr/local/lib/systemd/system", "/etc/systemd/system", "/run/systemd/system"} {
			add(AllMachines, Private, "a unit (change it with a drop-in in /etc/systemd/system/"+unit+".d/)", path.Join(dir, unit))
		}
	}
	return all
}

// Overlap reports whether two clean paths are the same, or one is under the other.
func Overlap(a, b string) bool { return Within(a, b) || Within(b, a) }

// Within reports whether a clean path is dir, or is under it.
func Within(name, dir string) bool {
	return name == dir || strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// Units returns the systemd units that no hook may replace or disable, on any machine.
func Units() []string {
	return []string{
		"containerd.service", "kubelet.service", "nodeup.service", "keelson-policy.service", "keelson-balancer.service",
		"protokube.service", "etcd-main.service", "etcd-events.service",
	}
}

// UnitName returns a hook's unit: a name without the suffix of a kind of unit is a service.
func UnitName(hook string) string {
	if slices.Contains([]string{".service", ".socket", ".timer", ".mount", ".automount", ".path", ".target", ".slice", ".swap"}, path.Ext(hook)) {
		return hook
	}
	return hook + ".service"
}

// BalancerPort is where a machine's own balancer listens, on loopback. Only a cloud that lacks a balancer uses it.
const BalancerPort = 3986

// StandbyPod is the API server that answers, on StandbyPort, while a machine's own is replaced.
const (
	StandbyPod  = "kube-apiserver-standby"
	StandbyPort = 3985
)

// Port is a TCP port that a program listens on.
type Port struct {
	Number int
	Scope  Scope
	User   string
}

// Ports returns the ports that no setting moves.
func Ports() []Port {
	ports := []Port{
		{nodeconfig.APIPort, APIServers, "the API server"},
		{StandbyPort, APIServers, "the API server's standby"},
		{3987, AllMachines, "nodeup's metrics"},
		{nodeconfig.ProtokubePort, ControlPlane, "protokube"},
		{3989, ControlPlane, "protokube's metrics"},
	}
	for _, cluster := range []string{"main", "events"} {
		client, peer := nodeconfig.EtcdPorts(cluster)
		ports = append(ports, Port{client, ControlPlane, "etcd " + cluster}, Port{peer, ControlPlane, "etcd " + cluster})
	}
	return ports
}

// Sysctls returns the kernel settings that let pods' packets through the host, and through the rules of Services.
func Sysctls(ipv6 bool) map[string]string {
	needed := map[string]string{"net.ipv4.ip_forward": "1", "net.bridge.bridge-nf-call-iptables": "1"}
	if ipv6 {
		needed["net.ipv6.conf.all.forwarding"], needed["net.bridge.bridge-nf-call-ip6tables"] = "1", "1"
	}
	return needed
}
