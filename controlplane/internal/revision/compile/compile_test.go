package compile

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/images"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/stored/change"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/tests/testenv/cloudtest"
)

const documents = `
{apiVersion: kops/v1alpha2, kind: Cluster, metadata: {name: a.k8s.local}, spec: {cloudProvider: aws, CLUSTER}}
---
{apiVersion: kops/v1alpha2, kind: InstanceGroup, metadata: {name: control}, spec: {role: Master}}
---
{apiVersion: kops/v1alpha2, kind: InstanceGroup, metadata: {name: api}, spec: {role: APIServer}}
---
{apiVersion: kops/v1alpha2, kind: InstanceGroup, metadata: {name: bastion}, spec: {role: Bastion}}
---
{apiVersion: kops/v1alpha2, kind: InstanceGroup, metadata: {name: nodes}, spec: {role: Node, NODES}}`

// compiled returns the revision of a spec with a group of each role, and these fields in the cluster and its workers.
func compiled(t *testing.T, clusterFields, nodeFields string) *state.Revision {
	t.Helper()
	set, report := cluster.Read("a", strings.NewReplacer("CLUSTER", clusterFields, "NODES", nodeFields).Replace(documents), cluster.Options{Providers: cloudtest.Described()})
	if err := report.Err(); err != nil || report.Unsupported != nil {
		t.Fatal(err, report.Unsupported)
	}
	in := Input{
		Set: set, UID: "uid", Images: map[string]cloud.Image{},
		Platform: cloud.Platform{StoreURL: "s3://whole-store", AssetsURL: "https://assets.invalid/", Fetch: "false", CloudAddresses: true},
		Bundle:   &images.Bundle{Images: images.Images{APIServer: "api:1", Pause: "pause:1"}},
	}
	for _, g := range set.Groups {
		in.Images[g.Metadata.Name] = cloud.Image{ID: g.Spec.Image, Arch: "arm64"}
	}
	for _, arch := range []string{"amd64", "arm64"} {
		for _, name := range []string{asset.Nodeup, asset.Protokube, asset.Kubelet, asset.Etcd} {
			in.Bundle.Assets = append(in.Bundle.Assets, asset.Asset{Name: name, Arch: arch})
		}
	}
	revision, err := Revision(in)
	if err != nil {
		t.Fatal(err)
	}
	return revision
}

func TestSettingsReachTheNodeConfig(t *testing.T) {
	// Each of want is GROUP.PATH=VALUE. Without a value, nothing may be at or under the path.
	for name, tc := range map[string]struct {
		cluster, nodes string
		want           []string
	}{
		"roles": {want: []string{
			"control.control.apiServer.flags.etcd-servers[0]=https://127.0.0.1:4001", "control.etcd[1].cluster=events",
			"control.node.taints[0].key=node-role.kubernetes.io/control-plane", "control.control.apiServer.flags.authorization-mode[0]=Node,RBAC",
			"api.control.apiServer.image=api:1", "api.control.scheduler", "api.etcd", "nodes.control", "nodes.node.taints", "bastion",
			"nodes.node.labels.kops.k8s.io/instancegroup=nodes", "nodes.kubelet.config.clusterDNS[0]=100.64.0.10",
			"nodes.assets[0].name=kubelet", "nodes.assets[1].arch=arm64", "nodes.assets[2]",
		}},
		"the cloud's controller keeps the addresses": {"", "kubelet: {cloudProvider: external}", []string{
			"control.kubelet.cloudAddresses=true", "nodes.kubelet.cloudAddresses", "nodes.kubelet.flags.cloud-provider[0]=external",
		}},
		"graceful shutdown is on": {want: []string{
			"nodes.kubelet.config.shutdownGracePeriod=30s", "control.kubelet.config.shutdownGracePeriodCriticalPods=10s",
		}},
		"a shutdown period of the user's": {"", "kubelet: {shutdownGracePeriod: 5s}", []string{
			"nodes.kubelet.config.shutdownGracePeriod=5s", "nodes.kubelet.config.shutdownGracePeriodCriticalPods",
		}},
		"shutdown by priority": {"", "kubelet: {config: {shutdownGracePeriodByPodPriority: [{priority: 0, shutdownGracePeriodSeconds: 9}]}}", []string{
			"nodes.kubelet.config.shutdownGracePeriodCriticalPods",
		}},
		"shutdown's feature gate is off": {"", "kubelet: {featureGates: {GracefulNodeShutdown: 'false'}}", []string{"nodes.kubelet.config.shutdownGracePeriod"}},
		"the VPC CNI": {"networking: {amazonvpc: {}}", "", []string{
			"nodes.kubelet.config.shutdownGracePeriod", "nodes.network.amazonVPC=true", "nodes.network.portmap=true",
		}},
		"Cilium in ENI mode":   {"networking: {cilium: {ipam: eni}}", "", []string{"nodes.network.amazonVPC=true", "nodes.network.portmap"}},
		"kopeio":               {"networking: {kopeio: {}}", "", []string{"nodes.network.builtin=true"}},
		"a pull-through proxy": {"assets: {containerProxy: p.invalid/c}", "containerd: {sandboxImage: r.io/a/b:1}", []string{"nodes.containerd.sandboxImage=p.invalid/c/a/b:1"}},
		"the image's containerd": {"containerd: {logLevel: debug}", "containerd: {skipInstall: true}", []string{
			"nodes.containerd.fromImage=true", "nodes.containerd.logLevel", "control.containerd.logLevel=debug", "control.containerd.fromImage",
		}},
		"GPUs": {"containerd: {nvidiaGPU: {package: driver}}", "containerd: {nvidiaGPU: {enabled: true}}", []string{
			"nodes.host.packages[0]=driver", "nodes.host.packages[1]=nvidia-container-toolkit", "nodes.host.aptSources[0].name=nvidia",
			"nodes.host.heldPrefixes[1]=libnvidia-", "nodes.host.heldPrefixes[2]=nvidia-", "control.host.heldPrefixes",
			"nodes.node.labels.kops.k8s.io/gpu=1", "nodes.node.taints[0].key=nvidia.com/gpu", "control.host.packages", "control.containerd.configAdditions",
			`nodes.containerd.configAdditions.plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia.options.BinaryName=/usr/bin/nvidia-container-runtime`,
		}},
		"the built-in network needs no portmap": {want: []string{"nodes.network.portmap", "nodes.network.amazonVPC", "nodes.host.updatePolicy"}},
		"update policies":                       {"updatePolicy: external", "updatePolicy: automatic", []string{"control.host.updatePolicy=external", "nodes.host.updatePolicy=automatic"}},
		"the group wins": {
			"sysctlParameters: [a.b=1, a.c=1], hooks: [{name: h, manifest: one}], fileAssets: [{path: /f, content: one}], kubelet: {maxPods: 9, serializeImagePulls: true}",
			"sysctlParameters: ['a.b = 2'], hooks: [{name: h.service, disabled: true}], fileAssets: [{path: /f, mode: 0600}], kubelet: {maxPods: 0, serializeImagePulls: false}",
			[]string{
				"nodes.host.sysctls.a.b=2", "nodes.host.sysctls.a.c=1", "control.host.sysctls.a.b=1", "nodes.host.hooks[0].disabled=true", "nodes.host.hooks[1]",
				"nodes.host.files[0].mode=384", "control.host.files[0].mode=288", "nodes.kubelet.config.maxPods=0", "nodes.kubelet.config.serializeImagePulls=false",
			},
		},
		"a file goes only to its roles": {"fileAssets: [{name: f, roles: [Master], isBase64: true, content: YQ}]", "",
			[]string{"control.host.files[0].content=YQ==", "control.host.files[0].path=/srv/kubernetes/assets/f", "nodes.host.files", "api.host.files"}},
		"etcd's requests": {"etcdClusters: [{name: main, cpuRequest: 200m, memoryRequest: 1Ki, etcdMembers: [{name: a, instanceGroup: control}]}]", "",
			[]string{"control.etcd[0].cpuMillis=200", "control.etcd[0].memoryBytes=1024", "control.control.apiServer.flags.etcd-servers-overrides"}},
		"names": {"additionalSans: [10.0.0.1], serviceClusterIPRange: 10.96.0.0/16", "",
			[]string{"control.control.sans[0]=10.0.0.1", "control.control.sans[1]=10.96.0.1", "control.control.sans[2]=api.a.k8s.local"}},
		"a file of authorizers": {"kubeAPIServer: {authorizationConfig: /etc/a/b.yaml}", "", []string{"control.control.apiServer.flags.authorization-mode"}},
		"a registry":            {"assets: {containerRegistry: r.invalid}", "containerd: {sandboxImage: a/b:1}", []string{"nodes.containerd.sandboxImage=r.invalid/a-b:1"}},
		"a proxy": {"egressProxy: {httpProxy: {host: p.invalid, port: 3128}, excludes: 'x.invalid, y.invalid'}", "",
			[]string{"nodes.host.proxy.url=http://p.invalid:3128", "nodes.host.proxy.noProxy[3]=y.invalid"}},
	} {
		t.Run(name, func(t *testing.T) {
			var have []string
			for name, group := range compiled(t, tc.cluster, tc.nodes).Groups {
				fields, _ := change.Flatten(name, group.Config)
				for path, value := range fields {
					have = append(have, path+"="+value)
				}
			}
			for _, want := range tc.want {
				path, _, set := strings.Cut(want, "=")
				under := slices.DeleteFunc(slices.Clone(have), func(field string) bool { return !strings.HasPrefix(field, path) })
				if set && !slices.Contains(under, want) || !set && len(under) > 0 {
					t.Errorf("want %s, have %q", want, under)
				}
			}
		})
	}
}

func TestOnlyWhatARunningMachineCannotTakeOnChangesItsFingerprint(t *testing.T) {
	base := compiled(t, "", "").Groups["nodes"]
	for fields, replaced := range map[string]bool{
		"image: other": true, "machineType: m7g.large": true, "rootVolumeSize: 20": true, "volumes: [{device: /dev/sdb, size: 1}]": true,
		"additionalUserData: [{name: a, type: text/cloud-config, content: b}]": true,
		"maxSize: 9": false, "kubelet: {maxPods: 9}": false, "nodeLabels: {a: b}": false, "packages: [jq]": false, "cloudLabels: {a: b}": false,
	} {
		if group := compiled(t, "", fields).Groups["nodes"]; (group.Fingerprint != base.Fingerprint) != replaced {
			t.Errorf("%s: replaces machines: %t", fields, !replaced)
		}
	}
}

func TestUserDataHoldsNothingOfTheSpec(t *testing.T) {
	plain := compiled(t, "", "").Groups
	for name, group := range compiled(t, "fileAssets: [{name: f, content: secret}], kubelet: {maxPods: 9}", "packages: [jq]").Groups {
		if diff := cmp.Diff(string(plain[name].UserData), string(group.UserData)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		if text := string(group.UserData); strings.Contains(text, "whole-store") != (name == "control") || (text == "") != (name == "bastion") || len(text) > 8<<10 {
			t.Errorf("%s has the user-data\n%s", name, text)
		}
	}
}

func TestTheOrderOfListsChangesNoMachine(t *testing.T) {
	one := compiled(t, "", "packages: [a, b], fileAssets: [{name: a}, {name: b}], hooks: [{name: a, manifest: x}, {name: b, manifest: x}], zones: [a, b]")
	two := compiled(t, "", "packages: [b, a], fileAssets: [{name: b}, {name: a}], hooks: [{name: b, manifest: x}, {name: a, manifest: x}], zones: [b, a]")
	if a, b := one.Groups["nodes"], two.Groups["nodes"]; a.Fingerprint != b.Fingerprint || !cmp.Equal(a.Config, b.Config) {
		t.Error(cmp.Diff(a.Config, b.Config), cmp.Diff(a.Machine, b.Machine))
	}
}

func TestProtokubeIsGivenOnlyChannelsThatItCanReach(t *testing.T) {
	if got := compiled(t, "addons: [{manifest: here/a.yaml}, {manifest: 's3://b/c.yaml'}]", "").Channels; !slices.Equal(got, []string{"s3://b/c.yaml"}) {
		t.Error(got)
	}
}

func TestUserDataOfAWarmPoolRunsAtEachBoot(t *testing.T) {
	for name, group := range compiled(t, "warmPool: {}", "warmPool: {minSize: 1}").Groups {
		if got := strings.Contains(string(group.UserData), "text/x-shellscript-per-boot"); got != (name == "nodes") {
			t.Errorf("does that of %s? got %v", name, got)
		}
	}
}
