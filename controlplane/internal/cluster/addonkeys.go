package cluster

import (
	"strings"

	"github.com/keelson/keelson/controlplane/internal/chart/upstream"
	"github.com/keelson/keelson/controlplane/internal/schema"
	"github.com/keelson/keelson/internal/cloud"
)

// addAddonKeys gives each addon's field the settings that it honours. Any other is then unknown.
func addAddonKeys(spec *schema.Field) {
	add := func(path, name, typ string) {
		f := spec.Find(path)
		f.Kind, f.Elem, f.Foreign = schema.Object, nil, true
		graft(f, name, schema.Typed(name, typ))
	}
	for path, keys := range upstream.Keys() {
		for _, key := range keys {
			add(path, key.Name, key.Type)
		}
	}
	for path, keys := range cloud.AddonKeys() {
		for key := range strings.FieldsSeq(keys) {
			name, typ, _ := strings.Cut(key, ":")
			add(path, name, typ)
		}
	}
}
