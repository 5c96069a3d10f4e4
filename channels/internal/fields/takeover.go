package fields

import (
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson/keelson/channels/internal/kube"
)

// predecessor reports whether the owner is kOps or a form of `kubectl apply`.
func (o owner) predecessor() bool {
	return o.subresource == "" && (o.manager == "kubectl" && o.applied ||
		slices.Contains([]string{"kops", "kubectl-client-side-apply", "kubectl-last-applied"}, o.manager))
}

// person reports whether the owner is a kubectl command, such as edit, patch or scale.
func (o owner) person() bool {
	return o.manager == "kubectl" || strings.HasPrefix(o.manager, "kubectl-")
}

// Inherited reports whether kOps or `kubectl apply` applied the object.
func Inherited(u *unstructured.Unstructured) bool {
	return slices.ContainsFunc(owners(u), owner.predecessor)
}

// TakeOver returns a JSON patch that makes ours the fields of kOps and `kubectl apply`, so that the
// next apply removes those that the manifest lacks. With edits, it also takes the fields that other
// kubectl commands set. The patch is nil if there is nothing to take, and fails if the object has changed.
func TakeOver(u *unstructured.Unstructured, edits bool) ([]byte, error) {
	entries, _, err := unstructured.NestedSlice(u.Object, "metadata", "managedFields")
	if err != nil {
		return nil, err
	}
	var kept []any
	ours, taken := set{}, false
	for i, o := range owners(u) {
		switch {
		case o.predecessor(), edits && o.person() && o.subresource == "":
			taken = true
			merge(ours, o.fields)
		case o.ours():
			merge(ours, o.fields)
		default:
			kept = append(kept, entries[i])
		}
	}
	if !taken {
		return nil, nil
	}
	kept = append(kept, map[string]any{
		"manager": kube.Manager, "operation": "Apply", "apiVersion": u.GetAPIVersion(),
		"fieldsType": "FieldsV1", "fieldsV1": ours,
	})
	return json.Marshal([]map[string]any{
		{"op": "replace", "path": "/metadata/managedFields", "value": kept},
		{"op": "replace", "path": "/metadata/resourceVersion", "value": u.GetResourceVersion()},
	})
}

func merge(into, from set) {
	for step, value := range from {
		children, _ := value.(set)
		existing, ok := into[step].(set)
		if !ok {
			existing = set{}
			into[step] = existing
		}
		// A field without children is owned itself, which "." says once it has some.
		if ok && step != "." && (len(existing) == 0) != (len(children) == 0) {
			existing["."] = set{}
		}
		merge(existing, children)
	}
}
