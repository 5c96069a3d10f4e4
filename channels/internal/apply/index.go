package apply

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/keelson/keelson/channels/internal/kube"
	"github.com/keelson/keelson/channels/internal/source"
)

// The stages in which an addon's objects are applied. Removal goes the other way.
const (
	foundations = iota // what other objects live in
	settings           // what pods and other objects refer to
	workloads
	webhooks // what intercepts requests, and would refuse them until its server runs
)

func stageOf(kind schema.GroupKind) int {
	switch kind {
	case kube.Namespace, kube.CRD:
		return foundations
	case kube.MutatingWebhook, kube.ValidatingWebhook, kube.APIService:
		return webhooks
	case kube.Pod:
		return workloads
	}
	switch kind.Group {
	case kube.ValidatingWebhook.Group: // admission policies
		return webhooks
	case "", kube.ClusterRole.Group, "scheduling.k8s.io", "storage.k8s.io", "node.k8s.io":
		return settings
	}
	return workloads
}

// index says which addon wants each object.
type index struct {
	holders map[kube.Ref]holder
	// defined maps each kind that a wanted CRD defines to whether it is namespaced.
	defined map[schema.GroupKind]bool
	// needed holds the Namespaces and CRDs that wanted objects live in.
	needed    map[kube.Ref]bool
	items     map[string][]*item
	conflicts map[string]error
}

type holder struct {
	addon string
	item  *item
}

func newIndex(set *source.Set, kinds *kube.Kinds) *index {
	x := &index{
		holders: map[kube.Ref]holder{}, defined: map[schema.GroupKind]bool{}, needed: map[kube.Ref]bool{},
		items: map[string][]*item{}, conflicts: map[string]error{},
	}
	for _, addon := range set.Addons {
		for _, object := range addon.Objects {
			if object.GroupVersionKind().GroupKind() == kube.CRD {
				scope, _, _ := unstructured.NestedString(object.Object, "spec", "scope")
				x.defined[definedKind(object.Unstructured)] = scope != "Cluster"
			}
		}
	}
	for _, addon := range set.Addons {
		for _, object := range addon.Objects {
			x.add(addon, object, kinds)
		}
	}
	return x
}

func (x *index) add(addon *source.Addon, object *source.Object, kinds *kube.Kinds) {
	kind := object.GroupVersionKind()
	it := &item{object: object, ref: kube.Ref{Group: kind.Group, Kind: kind.Kind, Name: object.GetName()}}
	it.resource, it.served = kinds.Exact(kind)
	namespaced := x.defined[kind.GroupKind()]
	if resource, ok := kinds.Preferred(kind.GroupKind()); ok {
		namespaced = resource.Namespaced
		x.needed[kube.Ref{Group: kube.CRD.Group, Kind: kube.CRD.Kind, Name: resource.GroupResource().String()}] = true
	}
	if namespaced {
		it.ref.Namespace = cmp.Or(object.GetNamespace(), addon.Namespace)
		x.needed[namespaceRef(it.ref.Namespace)] = true
	}
	switch first, taken := x.holders[it.ref]; {
	case !taken:
		x.holders[it.ref] = holder{addon.Name, it}
		x.items[addon.Name] = append(x.items[addon.Name], it)
	case first.addon == addon.Name:
		*first.item = *it // within a manifest the last one wins, as with kubectl
	case kind.GroupKind() != kube.Namespace && first.item.object.Digest != object.Digest:
		x.conflicts[addon.Name] = fmt.Errorf("%s is also in addon %s, with other content", it.ref, first.addon)
	}
}

func (x *index) wants(ref kube.Ref) bool { return x.holders[ref].item != nil }

func namespaceRef(name string) kube.Ref { return kube.Ref{Kind: kube.Namespace.Kind, Name: name} }

func definedKind(crd *unstructured.Unstructured) schema.GroupKind {
	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
	return schema.GroupKind{Group: group, Kind: kind}
}
