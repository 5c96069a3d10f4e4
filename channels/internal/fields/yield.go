package fields

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson/keelson/channels/internal/kube"
)

// Yield removes from wanted the fields that manifests commonly set but controllers then manage,
// where a controller owns them in live: replicas and CA bundles. A person's edit is not yielded to.
func Yield(wanted, live *unstructured.Unstructured) {
	for _, o := range owners(live) {
		if o.manager == kube.Manager || o.predecessor() || o.person() {
			continue
		}
		if o.subresource == "scale" || o.applied {
			yield(wanted.Object, o.fields, "f:spec", "f:replicas")
		}
		switch wanted.GroupVersionKind().GroupKind() {
		case kube.APIService:
			yield(wanted.Object, o.fields, "f:spec", "f:caBundle")
		case kube.CRD:
			yield(wanted.Object, o.fields, "f:spec", "f:conversion", "f:webhook", "f:clientConfig", "f:caBundle")
		case kube.MutatingWebhook, kube.ValidatingWebhook:
			webhooks, _ := wanted.Object["webhooks"].([]any)
			for _, webhook := range webhooks {
				key, _ := json.Marshal(map[string]any{"name": follow(webhook, "f:name")})
				yield(wanted.Object, o.fields, "f:webhooks", "k:"+string(key), "f:clientConfig", "f:caBundle")
			}
		}
	}
}

// yield deletes the field at path from value if it is among the owned ones.
func yield(value any, owned set, path ...string) {
	for _, step := range path {
		var ok bool
		if owned, ok = owned[step].(set); !ok {
			return
		}
	}
	last := len(path) - 1
	for _, step := range path[:last] {
		value = follow(value, step)
	}
	if parent, ok := value.(map[string]any); ok {
		delete(parent, path[last][len("f:"):])
	}
}
