package apply

import (
	"strings"

	textdiff "github.com/rogpeppe/go-internal/diff"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/keelson/keelson/channels/internal/kube"
)

// diff compares two forms of an object, either of which may be nil. A Secret's values are masked.
func diff(ref kube.Ref, before, after *unstructured.Unstructured) string {
	before, after = before.DeepCopy(), after.DeepCopy()
	if ref.GroupKind() == kube.Secret {
		old, wanted := secretData(before), secretData(after)
		for key, value := range wanted {
			text, _ := value.(string)
			if wanted[key] = "(hidden)"; old[key] != nil && old[key] != text {
				wanted[key] = "(hidden, changed)"
			}
		}
		for key := range old {
			old[key] = "(hidden)"
		}
	}
	_, body, _ := strings.Cut(string(textdiff.Diff("live "+ref.String(), text(before), "wanted "+ref.String(), text(after))), "\n")
	return body
}

func secretData(u *unstructured.Unstructured) map[string]any {
	if u == nil {
		return nil
	}
	data, _ := u.Object["data"].(map[string]any)
	return data
}

func text(u *unstructured.Unstructured) []byte {
	if u == nil {
		return nil
	}
	kube.StripServerFields(u)
	unstructured.RemoveNestedField(u.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation) // it repeats a Secret's values
	out, _ := yaml.Marshal(u.Object)                                                                        // it was decoded from JSON
	return out
}
