// Package compile turns a completed spec into a revision. It is pure: all that needs a network is in its input.
package compile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/controlplane/internal/spec/component"
	"github.com/keelson/keelson/images"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/pkg/spec"
)

// Input is a spec with all that it refers to.
type Input struct {
	*cluster.Set
	UID      string
	Platform cloud.Platform
	// Images maps each group's name to its machine image.
	Images map[string]cloud.Image
	Bundle *images.Bundle
	// Programs are nodeup and protokube.
	Programs   []asset.Asset
	Encryption nodeconfig.SecretRef
	// Credentials is the registries' secret, if there is one.
	Credentials *nodeconfig.SecretRef
	// Adoption is set if the cluster was kOps'.
	Adoption *state.Adoption
	// Addons are the files of the bootstrap channel.
	Addons map[string][]byte
}

// maxGroupBytes leaves room for the addons in a revision that can still be read from the store.
const maxGroupBytes = 128 << 20

// Revision compiles the input. The number, author and documents are the caller's to fill in.
func Revision(in Input) (*state.Revision, error) {
	revision := &state.Revision{
		Version: state.Format,
		Cluster: &spec.Cluster{
			APIVersion: spec.APIVersion, Kind: spec.KindCluster, Metadata: spec.Metadata{Name: in.Cluster.Metadata.Name}, Spec: in.Cluster.Spec,
		},
		Groups:  map[string]state.Group{},
		SSHKeys: union(in.SSHKeys),
		Etcd:    in.etcdClusters(),
		Addons:  in.Addons,
	}
	for _, addon := range in.Cluster.Spec.Addons {
		// The addons of a path, and a manifest with a name, are in the revision's own channel.
		if strings.Contains(addon.Manifest, "://") && addon.Name == "" {
			revision.Channels = append(revision.Channels, addon.Manifest)
		}
	}
	size := 0
	for _, g := range in.Groups {
		group, err := in.group(g)
		var stored []byte
		if err == nil {
			stored, err = json.Marshal(group)
		}
		if size += len(stored); size > maxGroupBytes {
			err = fmt.Errorf("the groups' configs, each with its copy of the cluster's files and settings, are larger than the limit of %d MiB", maxGroupBytes>>20)
		}
		if err != nil {
			return nil, fmt.Errorf("group %s: %w", g.Metadata.Name, err)
		}
		revision.Groups[g.Metadata.Name] = group
	}
	return revision, nil
}

func (in *Input) group(g *spec.InstanceGroup) (state.Group, error) {
	name := g.Metadata.Name
	group := state.Group{Group: cloud.Group{
		Name: name, Role: nodeconfig.Role(g.Spec.Role), Min: *g.Spec.MinSize, Max: *g.Spec.MaxSize, Hosts: g.Spec.Hosts, Image: in.Images[name],
		Spec: &spec.InstanceGroup{APIVersion: spec.APIVersion, Kind: spec.KindInstanceGroup, Metadata: spec.Metadata{Name: name}, Spec: g.Spec},
	}}
	var err error
	if group.Role != nodeconfig.Bastion {
		if group.Config, err = in.config(g); err != nil {
			return group, err
		}
	}
	if group.Machine, err = in.machineFields(g); err != nil {
		return group, err
	}
	group.Fingerprint = fingerprint(group.Machine)
	group.UserData, err = in.userData(g, group.Config)
	return group, err
}

func (in *Input) config(g *spec.InstanceGroup) (*nodeconfig.Config, error) {
	c := &in.Cluster.Spec
	host, err := in.host(g)
	if err != nil {
		return nil, err
	}
	kubelet := in.kubeletDefaults()
	if pods := in.Images[g.Metadata.Name].MaxPods; pods > 0 {
		kubelet["maxPods"] = pods
	}
	config := &nodeconfig.Config{
		Version: nodeconfig.Version, Cluster: in.Cluster.Metadata.Name, Group: g.Metadata.Name, Role: nodeconfig.Role(g.Spec.Role),
		KubernetesVersion:   in.Bundle.KubernetesVersion,
		Assets:              in.assets(g),
		CertificateLifetime: time.Duration(c.CertificateLifetime),

		Node: in.node(g),
		Host: host,
		Network: nodeconfig.Network{
			Builtin: c.Networking.Builtin != nil, PodCIDRList: iplist.PodCIDRs(iplist.Split(c.PodCIDR)...), ServiceCIDR: c.ServiceClusterIPRange,
			NonMasqueradeCIDR: c.NonMasqueradeCIDR, Blocked: in.Platform.MetadataCIDRs, Delegated: cloud.HasPodPrefixes(c),
			AmazonVPC: cloud.PodsInVPC(c), Portmap: c.Networking.Builtin == nil && c.Networking.Cilium == nil && c.Networking.Kindnet == nil,
		},
		Containerd: component.Containerd(in.Cluster, g),
		Kubelet:    component.Kubelet(in.Cluster, g, kubelet),
		Control:    in.control(g.Spec.Role),
		Etcd:       component.Etcd(in.Cluster, g),
	}
	config.Containerd.SandboxImage = in.image(config.Containerd.SandboxImage, in.Bundle.Images.Pause)
	config.Containerd.Credentials = in.Credentials
	config.Kubelet.CredentialProvider = in.Platform.CredentialProvider
	_, chosen := config.Kubelet.Flags.Values("cloud-provider")
	config.Kubelet.CloudAddresses = in.Platform.CloudAddresses && !chosen
	in.defaultShutdown(config)
	in.addNVIDIA(config, g)
	return config, nil
}

// image returns the image that the spec names, redirected like all others, or else the bundle's.
func (in *Input) image(named, bundled string) string {
	if named == "" {
		return bundled
	}
	return images.Redirect(in.Cluster.Spec.Assets, named)
}

// assets returns what the group's role needs, and no more: each one costs every boot its download.
func (in *Input) assets(g *spec.InstanceGroup) []asset.Asset {
	bundled := in.Bundle.Images
	var unneeded []string
	if g.Spec.Role != spec.RoleControlPlane {
		unneeded = append(unneeded, asset.Etcd, asset.Etcdctl, asset.Protokube, asset.Kubectl, bundled.ControllerManager, bundled.Scheduler)
	}
	if g.Spec.Role == spec.RoleNode {
		unneeded = append(unneeded, bundled.APIServer)
	}
	if on, set := in.Cluster.Spec.KubeProxy.Bool("enabled"); set && !on {
		unneeded = append(unneeded, bundled.Proxy)
	}
	if component.SkipsContainerd(in.Cluster, g) {
		unneeded = append(unneeded, asset.Containerd, asset.Runc, asset.RuncLibrary)
	}
	var assets []asset.Asset
	for _, a := range slices.Concat(in.Programs, in.Bundle.Assets) {
		if a.Arch != in.Images[g.Metadata.Name].Arch || slices.Contains(unneeded, a.Name) {
			continue
		}
		if len(a.URLs) == 0 {
			a.URLs = []string{strings.TrimSuffix(in.Platform.BundleURL, "/") + "/" + a.SHA256}
		}
		assets = append(assets, a)
	}
	slices.SortFunc(assets, func(a, b asset.Asset) int { return cmp.Compare(a.Name, b.Name) })
	return assets
}
