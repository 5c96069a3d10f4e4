// Package chart renders a cluster's addons into the bootstrap channel of a revision: those that
// Keelson writes itself, the pinned upstream charts, the cloud's and the user's.
package chart

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/keelson/keelson/controlplane/internal/revision/chart/builtin"
	"github.com/keelson/keelson/controlplane/internal/revision/chart/upstream"
	"github.com/keelson/keelson/controlplane/internal/spec/addonfiles"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/manifest"
	"github.com/keelson/keelson/internal/stored/pins"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/pkg/channel"
	"github.com/keelson/keelson/pkg/spec"
)

// Input is all that decides a cluster's addons.
type Input struct {
	// Cluster and Groups are completed.
	Cluster *spec.Cluster
	Groups  []*spec.InstanceGroup
	// KubernetesVersion is a plain version, also when the spec gives a release's URL.
	KubernetesVersion string
	// CoreDNSImage and ProxyImage are used unless the spec names others.
	CoreDNSImage, ProxyImage string
	// Objects is a manifest of the other objects that were given with the spec. It may be empty.
	Objects []byte
	// Taken returns the files that an entry of spec.addons has the digest of.
	Taken func(ctx context.Context, digest string) (*addonfiles.Files, error)
	// Cloud holds the cloud's own addons.
	Cloud []cloud.Addon
	// Drivers holds the cloud's names in the addons that serve many clouds.
	Drivers cloud.Drivers
	// Previous is what Render returned for the last revision, or nil.
	Previous map[string][]byte
	// Pins picks the versions of the charts behind the spec's addon fields. It may be nil.
	Pins *pins.Chooser
	// CacheDir keeps downloaded charts.
	CacheDir string
	// Repository, if set, serves the pinned charts in place of their own repositories. It is a URL or a directory.
	Repository string
	// Bundled holds, by name, the directories of the pinned charts that need no download. Repository goes first.
	Bundled map[string]string
}

// addon is an entry of the channel with its objects.
type addon struct {
	channel.Addon
	objects   []*unstructured.Unstructured
	generated []byte
	// remote says that Manifest is a URL, and so that there are no objects here.
	remote bool
}

type rendering struct {
	Input
	addons  []*addon
	images  []string // as they were before relocate
	secrets []upstream.NeededSecret
	// picked names all that Keelson would install, and namesOnly leaves them all alone.
	picked    []string
	namesOnly bool
}

// Render returns the bootstrap channel and its manifests, by file name. The same input gives the
// same bytes. The files may hold Secrets, so no plan or dump may show their content.
func Render(ctx context.Context, in Input) (map[string][]byte, error) {
	r := &rendering{Input: in}
	for _, step := range []func(context.Context) error{r.addOwn, r.addManaged, r.checkUnmanaged, r.addUsers, r.patch, r.checkSecrets} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return r.files()
}

// Versions returns, by name, the version of each chart behind the spec's addon fields, as in.Pins picks it. It downloads nothing.
func Versions(in Input) (map[string]string, error) {
	releases, err := upstream.Releases(in.Cluster, in.Groups, in.Drivers, nil, in.Pins)
	builtin.ChoosePins(in.Cluster, in.Groups, in.Pins)
	versions := map[string]string{}
	for _, release := range releases {
		versions[release.Name] = release.Version
	}
	return versions, err
}

// Channels returns the locations in spec.addons that protokube reads for itself. Render takes in the others.
func Channels(cluster *spec.Cluster) []string {
	var locations []string
	for _, a := range cluster.Spec.Addons {
		if isURL(a.Manifest) && a.Name == "" {
			locations = append(locations, a.Manifest)
		}
	}
	return locations
}

func isURL(location string) bool { return strings.Contains(location, "://") }

func (r *rendering) addOwn(context.Context) error {
	type maker = func() ([]*unstructured.Unstructured, error)
	proxy, set := r.Cluster.Spec.KubeProxy.Bool("enabled")
	for _, own := range []struct {
		name    string
		wanted  bool
		objects maker
	}{
		{"rbac", true, builtin.RBAC},
		{"kube-proxy", proxy || !set, func() ([]*unstructured.Unstructured, error) {
			return builtin.KubeProxy(r.Cluster, r.ProxyImage)
		}},
		{"coredns", true, func() ([]*unstructured.Unstructured, error) {
			return builtin.CoreDNS(r.Cluster, r.Groups, r.CoreDNSImage)
		}},
		{"kindnet", r.Cluster.Spec.Networking.Kindnet != nil, func() ([]*unstructured.Unstructured, error) {
			return builtin.Kindnet(r.Cluster, r.Pins)
		}},
		{"nvidia-device-plugin", builtin.WantsNVIDIA(r.Cluster, r.Groups), func() ([]*unstructured.Unstructured, error) {
			return builtin.NVIDIA(r.Cluster, r.Pins)
		}},
		{"limit-range", true, builtin.LimitRange},
		{"cluster-objects", true, func() ([]*unstructured.Unstructured, error) { return manifest.Decode(r.Objects) }},
	} {
		if !own.wanted || own.name != "cluster-objects" && r.leavesAlone(own.name) {
			continue
		}
		objects, err := own.objects()
		if err != nil {
			return fmt.Errorf("addon %s: %w", own.name, err)
		}
		if own.name != "cluster-objects" {
			r.relocate(objects)
		}
		if len(objects) > 0 {
			r.addons = append(r.addons, &addon{Addon: channel.Addon{Name: own.name}, objects: objects})
		}
	}
	return nil
}

func (r *rendering) find(name string) *addon {
	if i := slices.IndexFunc(r.addons, func(a *addon) bool { return a.Name == name }); i >= 0 {
		return r.addons[i]
	}
	return nil
}

// checkName refuses a name that is taken, or that could not label an object or name a file.
func (r *rendering) checkName(name string) error {
	if name == "" || len(validation.IsValidLabelValue(name)) > 0 {
		return fmt.Errorf("the name %q must be 1 to 63 letters, digits, dots, dashes or underscores", name)
	}
	if r.find(name) != nil {
		return fmt.Errorf("there is already an addon named %s", name)
	}
	return nil
}

func (r *rendering) files() (map[string][]byte, error) {
	files := map[string][]byte{}
	file := channel.Addons{Kind: channel.Kind, Metadata: channel.Metadata{Name: "bootstrap"}}
	for _, a := range r.addons {
		a.DependsOn = slices.DeleteFunc(slices.Clone(a.DependsOn), r.unmanaged)
		for _, name := range a.DependsOn {
			if r.find(name) == nil && len(Channels(r.Cluster)) == 0 {
				return nil, fmt.Errorf("addon %s depends on %s, which the cluster does not have", a.Name, name)
			}
		}
		if a.remote {
			file.Spec.Addons = append(file.Spec.Addons, a.Addon)
			continue
		}
		a.Manifest = a.Name + "/objects.yaml"
		for n := 2; files[a.Manifest] != nil; n++ { // a channel may list a name once per Kubernetes version
			a.Manifest = fmt.Sprintf("%s/objects-%d.yaml", a.Name, n)
		}
		var err error
		if files[a.Manifest], err = manifest.Encode(a.objects); err != nil {
			return nil, fmt.Errorf("addon %s: %w", a.Name, err)
		}
		if a.generated != nil {
			files[generatedFile(a.Name)] = a.generated
		}
		file.Spec.Addons = append(file.Spec.Addons, a.Addon)
	}
	var err error
	files[channel.FileName], err = yaml.Marshal(file)
	return files, err
}

func generatedFile(addon string) string { return addon + "/" + state.GeneratedFile }
