// Package upstream pins the charts behind the spec's addon fields, and turns those fields into their values.
package upstream

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/release/kubeversion"
	"github.com/keelson/keelson/internal/stored/pins"
	"github.com/keelson/keelson/pkg/spec"
)

// Release is a pinned chart with its values, and the patches for what it has no value for.
type Release struct {
	spec.Addon
	Patches []spec.AddonPatch
	// CRDChart, if set, names the chart of the same repository and version that holds this one's CRDs.
	CRDChart string
	// Images are those that its operator runs, which no object names. The values point it at their copies.
	Images []string
	// Secret, if it has a name, is one in kube-system without which the pods cannot start, and which the chart does not make.
	Secret NeededSecret
}

// NeededSecret is a Secret that the cluster's addons or objects must bring.
type NeededSecret struct {
	Name string
	// Missing is the error if they do not.
	Missing error
}

// Key is a setting that is honoured.
type Key struct {
	// Name is its dotted path within the addon's field.
	Name string
	Type cloud.KeyType
	// to is the dotted path of the chart's value, or empty if the pin's own code reads the setting.
	to string
}

// pin is one addon of the spec.
type pin struct {
	field string
	chart spec.Addon
	// steps take the place of the chart's version, for a program that is upgraded one minor version at a time.
	steps []step
	// settings returns the field, or nil if the addon is not wanted.
	settings func(*spec.ClusterSpec) spec.Settings
	keys     []Key
	// complete sets the values that are not a plain copy of a key.
	complete func(*release) error
}

// step is the pinned release of one minor version of a chart. A step stays when a newer one is added, since clusters pass through it.
type step struct {
	version string
	// since is the oldest minor version of Kubernetes that its makers test it with.
	since int
}

// release is a Release in the making.
type release struct {
	Release
	steps    []step
	cluster  *spec.Cluster
	groups   []*spec.InstanceGroup
	drivers  cloud.Drivers
	settings spec.Settings
	versions *pins.Chooser
	// asked is the version of the chart that the spec names, if it does.
	asked string
}

// charts lists the addons so that each comes after those whose kinds it uses.
func charts() []pin {
	return []pin{cilium(), calico(), flannel(), certManager(), metricsServer(), snapshotController(), externalDNS(), autoscaler(), problemDetector()}
}

// Keys returns, by the path of each addon's field in the spec, the settings that it honours.
func Keys() map[string][]cloud.Key {
	keys := map[string][]cloud.Key{}
	for _, p := range charts() {
		var own []cloud.Key
		for _, key := range p.keys {
			own = append(own, cloud.Key{Name: key.Name, Type: key.Type})
		}
		keys[p.field] = cloud.ChartKeys(own...)
	}
	return keys
}

// Releases returns the addons that a completed cluster asks for. fromCloud holds, by addon name,
// values that go over the defaults and under the user's own. versions may be nil.
func Releases(cluster *spec.Cluster, groups []*spec.InstanceGroup, drivers cloud.Drivers, fromCloud map[string]spec.Settings, versions *pins.Chooser) ([]Release, error) {
	var releases []Release
	for _, p := range charts() {
		r := release{cluster: cluster, groups: groups, drivers: drivers, versions: versions}
		if wanted, err := r.fill(p, fromCloud[p.chart.Name]); err != nil {
			return nil, fmt.Errorf("spec.%s: %w", p.field, err)
		} else if wanted {
			releases = append(releases, r.Release)
		}
	}
	return releases, nil
}

// Refusals returns what Releases would refuse in a new cluster, by the path of each addon's field.
func Refusals(cluster *spec.Cluster, groups []*spec.InstanceGroup, drivers cloud.Drivers) map[string]error {
	refusals := map[string]error{}
	for _, p := range charts() {
		r := release{cluster: cluster, groups: groups, drivers: drivers}
		if _, err := r.fill(p, nil); err != nil {
			refusals[p.field] = err
		}
	}
	return refusals
}

// fill makes r the release of p, if the spec wants that addon.
func (r *release) fill(p pin, fromCloud spec.Settings) (wanted bool, err error) {
	settings := p.settings(&r.cluster.Spec)
	if settings == nil {
		return false, nil
	}
	r.Addon, r.steps, r.settings, r.asked = p.chart, p.steps, settings, settings.Text("chartVersion")
	if err := p.complete(r); err != nil {
		return true, err
	}
	r.Version = r.chartVersion()
	r.Values = r.Values.Merge(fromCloud)
	for _, key := range p.keys {
		if value, ok := settings.Get(strings.Split(key.Name, ".")...); ok && key.to != "" {
			r.set(key.to, key.convert(settings, value))
		}
	}
	if _, ok := settings.Get("values"); ok && settings.Object("values") == nil {
		return true, errors.New("values must be a mapping")
	}
	r.Values = r.Values.Merge(settings.Object("values"))
	return true, nil
}

// chartVersion returns the version that the spec asks for, else the cluster's pin, else the default.
func (r *release) chartVersion() string {
	if r.steps == nil {
		return r.versions.Version(pins.Chart(r.Name), r.asked, r.Version)
	}
	usable := []string{r.steps[0].version}
	for _, s := range r.steps[1:] {
		if s.since <= kubeversion.For(r.cluster.Spec.KubernetesVersion).Minor() {
			usable = append(usable, s.version)
		}
	}
	return r.versions.Stepwise(pins.Chart(r.Name), r.asked, usable)
}

// convert gives a setting the form that a chart's schema expects.
func (k Key) convert(settings spec.Settings, value any) any {
	path := strings.Split(k.Name, ".")
	switch k.Type {
	case cloud.String, cloud.Quantity, cloud.Duration:
		return settings.Text(path...)
	case cloud.List:
		// Commas divide only a list that is written as one string. An item of a real list may hold some.
		if text, ok := value.(string); ok {
			return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
		}
		return settings.List(path...)
	}
	return value
}

// set puts a value at a dotted path.
func (r *release) set(path string, value any) {
	for _, key := range slices.Backward(strings.Split(path, ".")) {
		value = map[string]any{key: value}
	}
	r.Values = r.Values.Merge(value.(map[string]any))
}

// setImage splits the setting image into the repository and tag under a path. A chart joins
// them with a colon, so the split also serves a digest.
func (r *release) setImage(path string) error {
	image := r.settings.Text("image")
	if image == "" {
		return nil
	}
	colon := strings.LastIndex(image, ":")
	if colon <= strings.LastIndex(image, "/") {
		return errors.New("image needs a tag or a digest")
	}
	r.set(path+".repository", image[:colon])
	r.set(path+".tag", image[colon+1:])
	return nil
}

// patchPod changes the pod of a workload.
func (r *release) patchPod(kind, name string, pod map[string]any) {
	r.Patches = append(r.Patches, spec.AddonPatch{Addon: r.Name, Kind: kind, Name: name, Patch: spec.Settings{
		"spec": map[string]any{"template": map[string]any{"spec": pod}},
	}})
}

// machines counts the least number of machines that have one of the roles.
func (r *release) machines(roles ...spec.Role) (n int) {
	for _, group := range r.groups {
		if slices.Contains(roles, group.Spec.Role) {
			n += *group.Spec.MinSize
		}
	}
	return n
}

// pair returns two replicas if there are two machines of the roles for them, and else one.
func (r *release) pair(roles ...spec.Role) int { return max(1, min(2, r.machines(roles...))) }

func ifEnabled(settings spec.Settings) spec.Settings {
	if settings.Enabled() {
		return settings
	}
	return nil
}

// resourceKeys are kOps' settings for a container's resources, which go under a path.
func resourceKeys(path string) []Key {
	return []Key{
		{"cpuRequest", cloud.Quantity, path + ".requests.cpu"},
		{"memoryRequest", cloud.Quantity, path + ".requests.memory"},
		{"cpuLimit", cloud.Quantity, path + ".limits.cpu"},
		{"memoryLimit", cloud.Quantity, path + ".limits.memory"},
	}
}
