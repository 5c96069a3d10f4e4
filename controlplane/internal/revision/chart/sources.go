package chart

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson/keelson/controlplane/internal/revision/chart/helm"
	"github.com/keelson/keelson/controlplane/internal/revision/chart/upstream"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/manifest"
	"github.com/keelson/keelson/pkg/channel"
	"github.com/keelson/keelson/pkg/spec"
)

// source is what an addon is made from.
type source struct {
	cloud.Addon
	// crdChart is a second chart, of the same repository and version. Its objects belong to the same addon,
	// so that CRDs which move there from the first keep their owner.
	crdChart string
	// files are those of a chart that the spec names by path.
	files []helm.File
}

// addManaged adds the pinned charts and the cloud's addons. The user did not write them, so their images follow spec.assets.
func (r *rendering) addManaged(ctx context.Context) error {
	var managed []source
	values := map[string]spec.Settings{}
	for _, from := range r.Cloud {
		if from.Chart == "" && from.Objects == nil {
			values[from.Name] = from.Values
		} else {
			managed = append(managed, source{Addon: from})
		}
	}
	releases, err := upstream.Releases(r.Cluster, r.Groups, r.Drivers, values, r.Pins)
	if err != nil {
		return err
	}
	for i, release := range releases {
		managed = slices.Insert(managed, i, source{Addon: cloud.Addon{Addon: release.Addon, Patches: release.Patches}, crdChart: release.CRDChart})
		r.images = append(r.images, release.Images...)
		if release.Secret.Name != "" && !r.unmanaged(release.Name) {
			r.secrets = append(r.secrets, release.Secret)
		}
	}
	for _, from := range managed {
		if r.leavesAlone(from.Name) {
			continue
		}
		if from.Chart != "" && r.Repository != "" {
			from.Chart, from.Repository = path.Base(from.Chart), r.Repository
		} else if dir := r.Bundled[from.Name]; dir != "" {
			from.Chart, from.Repository = dir, ""
		}
		a, err := r.add(ctx, from)
		if err != nil {
			return fmt.Errorf("addon %s: %w", from.Name, err)
		}
		r.relocate(a.objects)
		for _, patch := range from.Patches {
			if err := r.applyPatch(patch); err != nil {
				return fmt.Errorf("chart %s %s: %w", from.Chart, from.Version, err)
			}
		}
	}
	return nil
}

// checkSecrets refuses a pinned chart whose pods would wait for a Secret that no addon has.
func (r *rendering) checkSecrets(context.Context) error {
	for _, needed := range r.secrets {
		if !slices.ContainsFunc(r.addons, func(a *addon) bool {
			return slices.ContainsFunc(a.objects, func(u *unstructured.Unstructured) bool {
				return u.GetKind() == "Secret" && u.GetName() == needed.Name &&
					cmp.Or(u.GetNamespace(), a.Namespace, metav1.NamespaceSystem) == metav1.NamespaceSystem
			})
		}) {
			return needed.Missing
		}
	}
	return nil
}

// add renders an addon's chart, if it has one, and adds its other objects.
func (r *rendering) add(ctx context.Context, from source) (*addon, error) {
	if err := r.checkName(from.Name); err != nil {
		return nil, err
	}
	a := &addon{Addon: channel.Addon{
		Name: from.Name, Namespace: from.Namespace, Version: from.Version,
		DependsOn: from.DependsOn, Recreate: from.Recreate, RemoveData: from.RemoveData,
	}}
	namespace := cmp.Or(from.Namespace, metav1.NamespaceSystem)
	if from.Chart != "" {
		release := helm.Release{
			Source: helm.Source{Chart: from.Chart, Repository: from.Repository, Version: from.Version, Files: from.files},
			Name:   from.Name, Namespace: namespace, Values: from.Values,
			KubernetesVersion: cmp.Or(r.KubernetesVersion, r.Cluster.Spec.KubernetesVersion),
			Generated:         r.Previous[generatedFile(from.Name)],
		}
		for _, earlier := range r.addons {
			release.APIVersions = append(release.APIVersions, helm.DefinedAPIs(earlier.objects)...)
		}
		var err error
		if a.objects, a.generated, err = helm.Render(ctx, release, r.CacheDir); err != nil {
			return nil, fmt.Errorf("chart %s: %w", from.Chart, err)
		}
		if from.crdChart != "" {
			release.Chart, release.Values, release.Generated = from.crdChart, nil, nil
			crds, _, err := helm.Render(ctx, release, r.CacheDir)
			if err != nil {
				return nil, fmt.Errorf("chart %s: %w", from.crdChart, err)
			}
			a.objects = append(crds, a.objects...)
		}
	}
	more, err := manifest.Decode(from.Objects)
	if err != nil {
		return nil, err
	}
	if a.objects = append(a.objects, more...); len(a.objects) == 0 {
		return nil, errors.New("it has no objects")
	}
	r.addons = append(r.addons, a)
	r.addNamespace(a, namespace)
	return a, nil
}

// addNamespace gives an addon its namespace, unless Kubernetes or some addon brings it.
func (r *rendering) addNamespace(a *addon, name string) {
	is := func(u *unstructured.Unstructured) bool { return u.GetKind() == "Namespace" && u.GetName() == name }
	if name == metav1.NamespaceSystem || name == metav1.NamespaceDefault ||
		slices.ContainsFunc(r.addons, func(other *addon) bool { return slices.ContainsFunc(other.objects, is) }) {
		return
	}
	a.objects = slices.Insert(a.objects, 0, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": name},
	}})
}
