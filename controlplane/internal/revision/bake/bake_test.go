package bake

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/pkg/spec"
)

func TestARecipeHasTheImagesAndNoSecret(t *testing.T) {
	const secret = "swordfish"
	workload := func(image string) []byte {
		return []byte("kind: Service\nspec: {selector: {app: a}}\n---\nkind: DaemonSet\nspec: {template: {spec: {containers: [{image: " + image + "}]}}}\n")
	}
	revision := &state.Revision{Cluster: &spec.Cluster{}, Addons: map[string][]byte{
		"kube-proxy/objects.yaml": workload("proxy"), "coredns/objects.yaml": workload("dns"), "other/objects.yaml": workload("other"),
	}}
	config := func() *nodeconfig.Config {
		return &nodeconfig.Config{
			Assets:     []asset.Asset{{Name: "dns", Format: asset.Image}},
			Host:       nodeconfig.Host{Proxy: &nodeconfig.Proxy{URL: secret}, Hooks: []nodeconfig.Hook{{Manifest: secret}}},
			Containerd: nodeconfig.Containerd{SandboxImage: "pause", ConfigAdditions: map[string]json.RawMessage{"password": []byte(`"` + secret + `"`)}},
			Control:    &nodeconfig.Control{APIServer: nodeconfig.Component{Image: "api", Env: map[string]string{"TOKEN": secret}}},
		}
	}
	recipe, err := Recipe(revision, config(), cloud.Platform{})
	text, _ := json.Marshal(recipe)
	if err != nil || !slices.Equal(recipe.Pulled, []string{"api", "pause", "proxy"}) || strings.Contains(string(text), secret) {
		t.Errorf("%s: %v", text, err)
	}
	for name, edit := range map[string]func(*nodeconfig.Config){
		"an override":     func(c *nodeconfig.Config) { c.Containerd.ConfigOverride = secret },
		"a snapshotter":   func(c *nodeconfig.Config) { c.Containerd.ConfigAdditions["plugins.cri.containerd.snapshotter"] = nil },
		"a disk for them": func(c *nodeconfig.Config) { c.Host.Mounts = []nodeconfig.Mount{{Path: "/var/lib"}} },
	} {
		c := config()
		edit(c)
		if recipe, err := Recipe(revision, c, cloud.Platform{}); err != nil || recipe.Containerd != nil || recipe.Pulled != nil || len(recipe.Assets) != 1 {
			t.Errorf("with %s: %+v, %v", name, recipe, err)
		}
	}
}
