// Package bake says what of a revision goes into a machine image.
package bake

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/node/reserved"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
)

// Recipe copies from a group's config only what is public. Files, hooks, the proxy and registries' credentials stay out.
func Recipe(revision *state.Revision, config *nodeconfig.Config, platform cloud.Platform) (nodeconfig.Bake, error) {
	recipe := nodeconfig.Bake{
		Version: nodeconfig.Version, Cloud: revision.Cluster.Spec.CloudProvider, Settings: platform.Settings, AssetsURL: platform.AssetsURL, Assets: config.Assets,
	}
	if !ownsImages(config) {
		return recipe, nil
	}
	recipe.Containerd = &nodeconfig.Containerd{SandboxImage: config.Containerd.SandboxImage, RegistryMirrors: config.Containerd.RegistryMirrors}
	recipe.CredentialProvider = config.Kubelet.CredentialProvider
	wanted, err := addonImages(revision.Addons)
	wanted = append(wanted, config.Containerd.SandboxImage)
	if c := config.Control; c != nil {
		for _, component := range []*nodeconfig.Component{&c.APIServer, c.ControllerManager, c.Scheduler} {
			if component != nil {
				wanted = append(wanted, component.Image)
			}
		}
	}
	slices.Sort(wanted)
	recipe.Pulled = slices.DeleteFunc(slices.Compact(wanted), func(image string) bool {
		return slices.ContainsFunc(config.Assets, func(a asset.Asset) bool { return a.Name == image })
	})
	return recipe, err
}

// ownsImages reports whether the machines' containerd is Keelson's, and keeps its images in the usual place and way.
func ownsImages(config *nodeconfig.Config) bool {
	c := config.Containerd
	for key := range c.ConfigAdditions {
		if key == "root" || strings.Contains(key, "snapshotter") {
			return false
		}
	}
	hidden := slices.ContainsFunc(config.Host.Mounts, func(m nodeconfig.Mount) bool { return reserved.Overlap(m.Path, reserved.ContainerdRoot) })
	return !c.FromImage && c.ConfigOverride == "" && !hidden
}

// addonImages returns those of kube-proxy and CoreDNS, which a cluster needs before it can run anything else.
func addonImages(files map[string][]byte) (images []string, _ error) {
	for name, content := range files {
		if addon, _, _ := strings.Cut(name, "/"); addon != "kube-proxy" && addon != "coredns" || !strings.HasSuffix(name, "/objects.yaml") {
			continue
		}
		for objects := yaml.NewYAMLToJSONDecoder(bytes.NewReader(content)); ; {
			var workload struct {
				Spec struct{ Template corev1.PodTemplateSpec }
			}
			if err := objects.Decode(&workload); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, err
			}
			for _, container := range workload.Spec.Template.Spec.Containers {
				images = append(images, container.Image)
			}
		}
	}
	return images, nil
}
