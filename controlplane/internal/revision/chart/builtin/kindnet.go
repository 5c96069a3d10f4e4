package builtin

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson/keelson/internal/node/containerdconfig"
	"github.com/keelson/keelson/internal/release/versions"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/pins"
	"github.com/keelson/keelson/pkg/spec"
)

const kindnet = "kindnet"

// Kindnet runs kindnet on every node. Its makers publish no chart.
func Kindnet(cluster *spec.Cluster, chooser *pins.Chooser) ([]*unstructured.Unstructured, error) {
	pod, err := kindnetPod(cluster, kindnetImage(cluster, chooser))
	if err != nil {
		return nil, err
	}
	watch := []string{"list", "watch"}
	return convert(
		&corev1.ServiceAccount{ObjectMeta: system(kindnet, nil)},
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "keelson:kindnet"}, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"namespaces", "nodes", "pods"}, Verbs: watch},
			{APIGroups: []string{"networking.k8s.io"}, Resources: []string{"networkpolicies"}, Verbs: watch},
		}},
		binding("keelson:kindnet", "keelson:kindnet", account(kindnet)),
		daemonSet(kindnet, pod),
	)
}

func kindnetPod(cluster *spec.Cluster, image string) (corev1.PodSpec, error) {
	needs, err := resources("100m", "50Mi", "", "")
	_, tag, _ := strings.Cut(image, ":")
	own := func(name, field string) corev1.EnvVar {
		return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: field}}}
	}
	pod := corev1.PodSpec{
		ServiceAccountName: kindnet, HostNetwork: true,
		Volumes: []corev1.Volume{hostPath("plugins", containerdconfig.SharedPlugins, corev1.HostPathDirectoryOrCreate)},
		InitContainers: []corev1.Container{{
			Name: "install-plugin", Image: image,
			// The rename keeps containerd from running half a program.
			Command:      []string{"sh", "-c", "cp /opt/cni/bin/cni-kindnet /host/.kindnet && chmod 755 /host/.kindnet && mv /host/.kindnet /host/cni-kindnet"},
			VolumeMounts: []corev1.VolumeMount{{Name: "plugins", MountPath: "/host"}},
		}},
		Containers: []corev1.Container{{
			Name: kindnet, Image: image, Command: []string{"/bin/kindnetd"}, Args: kindnetArgs(&cluster.Spec, tag), Resources: needs,
			Env: []corev1.EnvVar{
				own("NODE_NAME", "spec.nodeName"), own("HOST_IP", "status.hostIP"), own("POD_IP", "status.podIP"),
				// It must start before Services work. This name is in every node's /etc/hosts.
				{Name: "KUBERNETES_SERVICE_HOST", Value: nodeconfig.APIName(cluster.Metadata.Name)},
				{Name: "KUBERNETES_SERVICE_PORT", Value: fmt.Sprint(nodeconfig.APIPort)},
			},
			SecurityContext:          &corev1.SecurityContext{Privileged: new(true)},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
	}
	for _, dir := range [][2]string{{"config", "/etc/cni/net.d"}, {"state", "/var/lib/cni-kindnet"}, {"nri", "/var/run/nri"}} {
		pod.Volumes = append(pod.Volumes, hostPath(dir[0], dir[1], corev1.HostPathDirectoryOrCreate))
		pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, corev1.VolumeMount{Name: dir[0], MountPath: dir[1]})
	}
	return pod, err
}

// kindnetArgs gives each flag, since kindnet's defaults differ between its releases.
func kindnetArgs(s *spec.ClusterSpec, version string) []string {
	k := s.Networking.Kindnet
	pods, _ := netip.ParsePrefix(strings.Split(s.PodCIDR, ",")[0])
	// The machines' network is not among these: it has no route back to a pod.
	direct := slices.DeleteFunc(append([]string{s.PodCIDR}, k.Masquerade.NonMasqueradeCIDRs...), func(cidr string) bool { return cidr == "" })
	args := []string{
		"--hostname-override=$(NODE_NAME)",
		// The same port serves Go's profiles, to anybody.
		"--metrics-bind-address=127.0.0.1:19080",
		fmt.Sprint("--network-policy=", *cmp.Or(k.NetworkPolicies, new(true))),
		fmt.Sprint("--dns-caching=", k.DNSCaching),
		fmt.Sprint("--nat64=", k.NAT64),
		fmt.Sprint("--fastpath-threshold=", k.FastPathThreshold),
		fmt.Sprint("--masquerading=", *cmp.Or(k.Masquerade.Enabled, new(pods.Addr().Is4()))),
		"--no-masquerade-cidr=" + strings.Join(direct, ","),
		fmt.Sprint("--v=", *cmp.Or(k.LogLevel, new(2))),
	}
	// An older release finds the name servers itself, and exits at this flag.
	if k.DNSCaching && !versions.Older(version, "v1.0.1") {
		args = append(args, "--dns-caching-nameservers="+s.KubeDNS.ServerIP)
	}
	return args
}

// daemonSet runs a pod that nodes depend on, whatever their taints.
func daemonSet(name string, pod corev1.PodSpec) *appsv1.DaemonSet {
	labels := map[string]string{"k8s-app": name}
	pod.PriorityClassName, pod.Tolerations = "system-node-critical", []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	return &appsv1.DaemonSet{ObjectMeta: system(name, labels), Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
	}}
}
