package apply

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson/keelson/channels/internal/fields"
	"github.com/keelson/keelson/channels/internal/inventory"
	"github.com/keelson/keelson/channels/internal/kube"
	"github.com/keelson/keelson/pkg/channel"
)

const (
	needsUpdate      = "kops.k8s.io/needs-update"
	controlPlaneRole = "node-role.kubernetes.io/control-plane"
)

// installed returns kOps' annotations on a namespace, as they were when the pass first asked.
func (p *Pass) installed(ctx context.Context, namespace string) (map[string]inventory.Annotation, error) {
	return p.annotations.get(namespace, func() (map[string]inventory.Annotation, error) {
		object, err := p.client.Core.Namespaces().Get(ctx, namespace, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("read namespace %s: %w", namespace, err)
		}
		return inventory.Annotations(object), nil
	})
}

// conclude does what follows an addon's objects. The records come last, so a crash repeats the rest.
func (j *job) conclude(ctx context.Context) error {
	a, r := j.addon, j.record
	installed, err := j.installed(ctx, a.Namespace)
	if err != nil {
		return err
	}
	before, annotated := installed[a.Name]
	after := inventory.Annotation{Channel: a.Channel, ID: a.ID, ManifestHash: a.ManifestHash, SystemGeneration: 1}
	if a.Prune != nil && (r.Digest != a.Digest || before != after) {
		for _, kind := range a.Prune.Kinds {
			if err := j.prune(ctx, kind); err != nil {
				return fmt.Errorf("prune %s: %w", kind.Kind, err)
			}
		}
	}
	updated := r.Digest != a.Digest
	if r.Digest == "" { // a first installation, unless kOps made one
		updated = annotated && (before.ID != after.ID || before.ManifestHash != after.ManifestHash)
	}
	if updated && a.NeedsRollingUpdate != "" {
		if err := j.markNodes(ctx); err != nil {
			return err
		}
	}
	if j.Preview {
		return nil
	}
	if before != after {
		if err := inventory.Annotate(ctx, j.client, a.Namespace, a.Name, &after); apierrors.IsNotFound(err) {
			return waitingError{err}
		} else if err != nil {
			return err
		}
	}
	if r.Namespace != a.Namespace {
		if err := inventory.Annotate(ctx, j.client, r.Namespace, a.Name, nil); err != nil {
			return err
		}
	}
	r.Namespace, r.Applied, r.Digest = a.Namespace, r.Wanted, a.Digest
	return nil
}

// prune deletes what kOps or `kubectl apply` left of the addon. Without a selector it could
// not tell those from any other objects, so it takes none.
func (j *job) prune(ctx context.Context, kind channel.PruneKind) error {
	resource, served := j.kinds.Preferred(schema.GroupKind{Group: kind.Group, Kind: kind.Kind})
	if !served || strings.TrimSpace(kind.LabelSelector+kind.FieldSelector) == "" {
		return nil
	}
	namespaces := kind.Namespaces
	if len(namespaces) == 0 || !resource.Namespaced {
		namespaces = []string{metav1.NamespaceAll}
	}
	api := j.client.Dynamic.Resource(resource.GroupVersionResource)
	for _, namespace := range namespaces {
		list, err := api.Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: kind.LabelSelector, FieldSelector: kind.FieldSelector})
		if err != nil {
			return err
		}
		err = each(j.Pass, list.Items, func(u unstructured.Unstructured) error {
			ref := kube.RefOf(&u)
			if !fields.Inherited(&u) || fields.Ours(&u) || j.index.wants(ref) {
				return nil
			}
			if why := j.spared(&u); why != "" {
				j.note(Change{Action: Keep, Object: ref.String(), Note: why})
				return nil
			}
			return j.delete(ctx, api.Namespace(ref.Namespace), &u)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// markNodes asks a rolling update to replace the nodes that the addon names.
func (j *job) markNodes(ctx context.Context) error {
	selector := map[channel.Nodes]string{channel.ControlPlane: controlPlaneRole, channel.Workers: "!" + controlPlaneRole}
	api := j.client.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("nodes"))
	nodes, err := api.List(ctx, metav1.ListOptions{LabelSelector: selector[j.addon.NeedsRollingUpdate]})
	if err != nil {
		return fmt.Errorf("list nodes: %w", err)
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, needsUpdate, "addon "+j.addon.Name)
	return each(j.Pass, nodes.Items, func(node metav1.PartialObjectMetadata) error {
		if _, marked := node.Annotations[needsUpdate]; marked {
			return nil
		}
		if !j.Preview {
			if _, err := api.Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("mark node %s: %w", node.Name, err)
			}
		}
		j.note(Change{Action: Update, Object: "Node " + node.Name, Note: "needs a rolling update"})
		return nil
	})
}
