package inventory

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson/keelson/channels/internal/kube"
)

const annotationPrefix = "addons.k8s.io/"

// Annotation is kOps' record of an installed addon.
type Annotation struct {
	Channel      string `json:"channel,omitempty"`
	ID           string `json:"id,omitempty"`
	ManifestHash string `json:"manifestHash,omitempty"`
	// SystemGeneration must be 1, or kOps applies the addon again.
	SystemGeneration int `json:"systemGeneration,omitempty"`
}

// Annotations returns the readable addon annotations of a namespace, by addon name.
func Annotations(namespace metav1.Object) map[string]Annotation {
	found := map[string]Annotation{}
	for key, text := range namespace.GetAnnotations() {
		var annotation Annotation
		if name, ok := strings.CutPrefix(key, annotationPrefix); ok && json.Unmarshal([]byte(text), &annotation) == nil {
			found[name] = annotation
		}
	}
	return found
}

// Annotate sets an addon's annotation, or removes it if annotation is nil.
func Annotate(ctx context.Context, client *kube.Client, namespace, addon string, annotation *Annotation) error {
	var value *string
	if annotation != nil {
		text, err := json.Marshal(annotation)
		if err != nil {
			return err
		}
		value = new(string(text))
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": map[string]*string{annotationPrefix + addon: value}}})
	if err != nil {
		return err
	}
	_, err = client.Core.Namespaces().Patch(ctx, namespace, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil && (annotation != nil || !apierrors.IsNotFound(err)) {
		return fmt.Errorf("annotate namespace %s: %w", namespace, err)
	}
	return nil
}
