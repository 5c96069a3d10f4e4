// Package asset names, downloads, verifies and unpacks the programs and images that machines run.
package asset

// Format says what an asset's bytes are.
type Format string

// The formats of an asset.
const (
	Program Format = "program" // one executable, installed under the asset's name
	Archive Format = "archive" // a tar file, gzipped or not, with programs in Dir
	Image   Format = "image"   // a container image archive that containerd imports
)

// The names of the assets that are not images. An image's name is its full reference.
const (
	Kubelet    = "kubelet"
	Kubectl    = "kubectl"
	Containerd = "containerd" // containerd, containerd-shim-runc-v2 and ctr
	Runc       = "runc"
	// RuncLibrary is the libseccomp of a runc that is not static. Its files go in RuncLibraryDir.
	RuncLibrary = "runc-library"
	CNI         = "cni-plugins"
	Etcd        = "etcd" // etcd and etcdutl
	Nodeup      = "nodeup"
	Protokube   = "protokube"
	// Programs for operators. etcdctl is an asset only where that of etcd lacks it.
	Crictl  = "crictl"
	Etcdctl = "etcdctl"
	// The kubelet's credential providers.
	ECRProvider = "ecr-credential-provider"
	GCPProvider = "auth-provider-gcp"
)

// RuncLibraryDir is where conda-forge's runc looks for its libraries.
const RuncLibraryDir = "/opt/runc/lib"

// NodeupDir is the directory of nodeup's Fetcher on a machine.
const NodeupDir = "/var/lib/keelson/assets"

// ProtokubeDir is the directory of protokube's own Fetcher on a machine, which has etcd.
const ProtokubeDir = "/var/lib/keelson/protokube/assets"

// Asset is one file, named by its content. Where it is fetched from is not part of its identity.
type Asset struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	Arch    string `json:"arch"` // amd64 or arm64
	SHA256  string `json:"sha256"`
	Size    int64  `json:"size,omitempty"` // zero if unknown
	Format  Format `json:"format"`
	// Dir is the directory of an Archive that holds its programs; empty for the top.
	Dir string `json:"dir,omitempty"`
	// URLs are mirrors, tried in order. One without a scheme is relative to the store's assets prefix.
	URLs []string `json:"urls,omitempty"`
}

// IsOwn reports whether the asset is one of Keelson's own programs.
func (a Asset) IsOwn() bool { return a.Name == Nodeup || a.Name == Protokube }

// Find returns the asset with this name and architecture.
func Find(assets []Asset, name, arch string) (Asset, bool) {
	for _, a := range assets {
		if a.Name == name && a.Arch == arch {
			return a, true
		}
	}
	return Asset{}, false
}
