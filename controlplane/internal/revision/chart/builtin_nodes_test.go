package chart_test

import (
	"testing"

	"github.com/keelson/keelson/controlplane/internal/revision/chart"
	"github.com/keelson/keelson/internal/stored/pins"
)

func TestKindnet(t *testing.T) {
	const pod = "spec template spec"
	plain := render(t, input(t, "{networking: {kindnet: {}}}"))
	contains(t, plain.field(t, "kindnet", "DaemonSet", pod), "kindnet:v1.0.1", "--network-policy=true", "--masquerading=true",
		"--no-masquerade-cidr=100.96.0.0/11 ", "--dns-caching=false", "api.internal.demo.k8s.local")
	contains(t, plain.apply(t), "kindnet")

	set := render(t, input(t, `{assets: {containerProxy: proxy.invalid/cache}, networking: {kindnet: {version: v9, networkPolicies: false, dnsCaching: true,
  nat64: true, fastPathThreshold: 20, logLevel: 0, masquerade: {enabled: false, nonMasqueradeCIDRs: [10.0.0.0/8]}}}}`))
	contains(t, set.field(t, "kindnet", "DaemonSet", pod), "proxy.invalid/cache/networking/kindnet:v9", "!registry.k8s.io", "--network-policy=false",
		"--dns-caching=true", "--dns-caching-nameservers=100.64.0.10", "--nat64=true", "--fastpath-threshold=20", "--v=0", "--masquerading=false",
		"--no-masquerade-cidr=100.96.0.0/11,10.0.0.0/8")

	for version, want := range map[string]string{"v1.0.0": "!--dns-caching-nameservers", "v1.0.1": "--dns-caching-nameservers"} {
		named := render(t, input(t, "{networking: {kindnet: {dnsCaching: true, version: "+version+"}}}"))
		contains(t, named.field(t, "kindnet", "DaemonSet", pod), "--dns-caching=true", want)
	}
}

func TestTheDevicePluginComesWithTheClusterOrAGroup(t *testing.T) {
	in := input(t, "{}")
	if render(t, in)["nvidia-device-plugin/objects.yaml"] != nil {
		t.Error("a cluster without GPUs has it")
	}
	in.Groups[1].Spec.Containerd.NvidiaGPU.Enabled = new(true)
	in.Pins = &pins.Chooser{Kept: map[string]string{"image/nvidia-device-plugin": "v0.1.0"}}
	if _, err := chart.Versions(in); err != nil || in.Pins.Chosen()["image/nvidia-device-plugin"] != "v0.1.0" {
		t.Errorf("the pins are %v: %v", in.Pins.Chosen(), err)
	}
	contains(t, render(t, in).field(t, "nvidia-device-plugin", "DaemonSet", "spec"), "k8s-device-plugin:v0.1.0", "runtimeClassName:nvidia", "kops.k8s.io/gpu:1")

	files := render(t, input(t, "{containerd: {nvidiaGPU: {enabled: true, image: 'example.com/plugin:1'}}}"))
	contains(t, files.field(t, "nvidia-device-plugin", "DaemonSet", "spec"), "example.com/plugin:1")
	contains(t, files.apply(t), "RuntimeClass")
}
