package compile

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

const (
	// nvidiaDriver is a long-term branch that Ubuntu packages. It has no pin, so another default would move existing machines.
	nvidiaDriver = "nvidia-driver-580-server"
	nvidiaSite   = "https://nvidia.github.io/libnvidia-container/"
)

// addNVIDIA gives a group with GPUs the driver, the runtime that the RuntimeClass nvidia names, and its label and taint.
// What the spec says itself wins.
func (in *Input) addNVIDIA(config *nodeconfig.Config, g *spec.InstanceGroup) {
	if !cloud.UsesNVIDIA(&g.Spec, in.Images[g.Metadata.Name]) {
		return
	}
	driver := cmp.Or(g.Spec.Containerd.NvidiaGPU.Package, in.Cluster.Spec.Containerd.NvidiaGPU.Package, nvidiaDriver)
	config.Host.Packages = union(config.Host.Packages, []string{driver, "nvidia-container-toolkit"})
	config.Host.AptSources = []nodeconfig.AptSource{{Name: "nvidia", URL: nvidiaSite + "stable/deb", KeyURL: nvidiaSite + "gpgkey"}}
	// Libraries that are newer than the loaded kernel module refuse to work with it, and no new pod gets a GPU until a reboot.
	config.Host.HeldPrefixes = []string{"cuda-drivers", "libnvidia-", "nvidia-", "xserver-xorg-video-nvidia-"}

	if runtime := &config.Containerd; !runtime.FromImage {
		// One table, whose key sorts before those of its settings, so that the spec's own additions are laid over it.
		additions := map[string]json.RawMessage{`plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia`: json.RawMessage(
			`{"runtime_type":"io.containerd.runc.v2","options":{"BinaryName":"/usr/bin/nvidia-container-runtime","SystemdCgroup":true}}`)}
		maps.Copy(additions, runtime.ConfigAdditions)
		runtime.ConfigAdditions = additions
	}

	node := &config.Node
	node.Labels[cloud.GPULabel] = cmp.Or(node.Labels[cloud.GPULabel], "1")
	// On the control plane, one more taint would keep the cloud's controllers away.
	if g.Spec.Role == spec.RoleNode && !slices.ContainsFunc(node.Taints, func(t nodeconfig.Taint) bool { return t.Key == cloud.GPUTaint }) {
		node.Taints = append(node.Taints, nodeconfig.Taint{Key: cloud.GPUTaint, Effect: "NoSchedule"})
	}
}
