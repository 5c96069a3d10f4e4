package nodeconfig

import "github.com/keelson/keelson/internal/node/asset"

// Bake is what `nodeup bake` puts into a machine image. It holds no secret, and nothing that tells one machine from another.
type Bake struct {
	Version int `json:"version"`
	// Cloud, Settings and AssetsURL are those of Boot. They serve the downloads, and are not kept.
	Cloud     string            `json:"cloud"`
	Settings  map[string]string `json:"settings,omitempty"`
	AssetsURL string            `json:"assetsURL"`
	Assets    []asset.Asset     `json:"assets"`
	// Containerd is nil if the spec leaves containerd, or where it keeps images, to someone else. Then no image is unpacked.
	Containerd         *Containerd         `json:"containerd,omitempty"`
	CredentialProvider *CredentialProvider `json:"credentialProvider,omitempty"`
	// Pulled are the images that come from a registry.
	Pulled []string `json:"pulled,omitempty"`
}
