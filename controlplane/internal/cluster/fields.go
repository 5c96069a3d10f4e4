package cluster

import (
	_ "embed"
	"encoding/json"
	"reflect"
	"strings"
	"sync"

	"github.com/keelson/keelson/controlplane/internal/component"
	"github.com/keelson/keelson/controlplane/internal/schema"
	"github.com/keelson/keelson/pkg/spec"
)

// comments holds the comments of package spec's fields. TestCommentsAreCurrent writes it.
//
//go:embed comments.json
var comments []byte

var trees sync.Map // a minor version to the result of Fields

// Fields returns, by kind, the tree of fields for a Kubernetes version, or for the default one if version is "".
// Callers must not change it.
func Fields(version string) map[string]*schema.Field {
	if component.Minor(version) == 0 {
		version = DefaultVersion
	}
	tree, ok := trees.Load(component.Minor(version))
	if !ok {
		tree, _ = trees.LoadOrStore(component.Minor(version), newFields(version))
	}
	return tree.(map[string]*schema.Field)
}

func newFields(version string) map[string]*schema.Field {
	var docs map[string]string
	_ = json.Unmarshal(comments, &docs) // A test keeps it sound.
	roots := map[string]*schema.Field{}
	for _, t := range []reflect.Type{reflect.TypeFor[spec.Cluster](), reflect.TypeFor[spec.InstanceGroup](), reflect.TypeFor[spec.SSHCredential]()} {
		root := schema.Of(t, docs)
		root.Name, root.Doc = t.Name(), docs[t.Name()]
		roots[t.Name()] = root
		for key, fields := range component.Fields(version) {
			if f := root.Find("spec." + key); f != nil {
				f.Kind, f.Elem, f.Fields, f.Foreign = schema.Object, nil, fields, true
			}
		}
	}
	cluster, group := roots[spec.KindCluster].Child("spec"), roots[spec.KindInstanceGroup].Child("spec")
	addAddonKeys(cluster)
	addClasses(cluster, clusterClasses)
	addClasses(group, groupClasses)
	addClasses(cluster, sharedClasses)
	addClasses(group, sharedClasses)
	return roots
}

// graft puts a field at a dotted path, and makes the objects on the way.
func graft(parent *schema.Field, path string, f *schema.Field) {
	key, rest, deeper := strings.Cut(path, ".")
	if parent = parent.Item(); !deeper {
		f.Name = key
		parent.Put(f)
		return
	}
	if parent.Child(key) == nil {
		parent.Put(&schema.Field{Name: key, Kind: schema.Object, Foreign: parent.Foreign})
	}
	graft(parent.Child(key), rest, f)
}

func addClasses(root *schema.Field, rules []rule) {
	for _, r := range rules {
		for path := range strings.FieldsSeq(r.paths) {
			graft(root, path, &schema.Field{Kind: schema.Any, Class: r.class, Doc: r.reason, Harmless: r.harmless})
		}
	}
}
