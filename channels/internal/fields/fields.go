// Package fields reads and edits the server's record of who owns each field of an object.
package fields

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson/keelson/channels/internal/kube"
)

// set is a tree of fields in the FieldsV1 form: "f:NAME" is a field, "k:{...}" a list item by its keys.
type set = map[string]any

// owner is an entry of metadata.managedFields.
type owner struct {
	manager, subresource string
	applied              bool
	fields               set
}

func owners(u *unstructured.Unstructured) []owner {
	value, _, _ := unstructured.NestedFieldNoCopy(u.Object, "metadata", "managedFields")
	entries, _ := value.([]any)
	out := make([]owner, len(entries))
	for i, item := range entries {
		entry, _ := item.(map[string]any)
		out[i].manager, _ = entry["manager"].(string)
		out[i].subresource, _ = entry["subresource"].(string)
		out[i].fields, _ = entry["fieldsV1"].(set)
		out[i].applied = entry["operation"] == "Apply"
	}
	return out
}

func (o owner) ours() bool { return o.manager == kube.Manager && o.applied && o.subresource == "" }

// Ours reports whether this program applied the object.
func Ours(u *unstructured.Unstructured) bool { return slices.ContainsFunc(owners(u), owner.ours) }

// Fingerprint digests the object's UID and the present value of every field that we own. It changes
// when the object is replaced or one of those fields is edited or removed, and at no other time.
func Fingerprint(u *unstructured.Unstructured) string {
	hash := sha256.New()
	out := json.NewEncoder(hash)
	_ = out.Encode(u.GetUID())
	var walk func(fields set, value any)
	walk = func(fields set, value any) {
		if len(fields) == 0 {
			_ = out.Encode(value) // it was decoded from JSON
			return
		}
		for _, step := range slices.Sorted(maps.Keys(fields)) {
			fmt.Fprintln(hash, step)
			children, _ := fields[step].(set)
			walk(children, follow(value, step))
		}
		fmt.Fprintln(hash)
	}
	for _, o := range owners(u) {
		if o.ours() {
			walk(o.fields, u.Object)
		}
	}
	return string(hash.Sum(nil))
}

// follow takes one step into a value. The steps "." and "v:VALUE" say all by being present.
func follow(value any, step string) any {
	if name, ok := strings.CutPrefix(step, "f:"); ok {
		object, _ := value.(map[string]any)
		return object[name]
	}
	var keys map[string]json.RawMessage
	if text, ok := strings.CutPrefix(step, "k:"); !ok || json.Unmarshal([]byte(text), &keys) != nil {
		return nil
	}
	items, _ := value.([]any)
	for _, item := range items {
		if object, _ := item.(map[string]any); hasKeys(object, keys) {
			return object
		}
	}
	return nil
}

func hasKeys(object map[string]any, keys map[string]json.RawMessage) bool {
	for name, want := range keys {
		if got, _ := json.Marshal(object[name]); string(got) != string(want) {
			return false
		}
	}
	return true
}
