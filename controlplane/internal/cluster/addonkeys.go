package cluster

import (
	"strings"

	"github.com/keelson/keelson/controlplane/internal/chart/upstream"
	"github.com/keelson/keelson/controlplane/internal/schema"
)

const resourceKeys = " cpuRequest:quantity cpuLimit:quantity memoryRequest:quantity memoryLimit:quantity"

// cloudAddonKeys lists the settings that the clouds' own addons honour, as name:type.
// The types are those of schema.Typed.
var cloudAddonKeys = map[string]string{
	"cloudControllerManager":      "image:string cloudProvider:string logLevel:int concurrentNodeSyncs:int",
	"networking.amazonvpc":        "env:env imageName:string initImageName:string networkPolicyAgentImage:string",
	"cloudConfig.awsEBSCSIDriver": "enabled:bool hostNetwork:bool",
	"cloudConfig.gcpPDCSIDriver":  "enabled:bool defaultStorageClassName:string",
	"awsLoadBalancerController":   "enabled:bool" + resourceKeys,
	"podIdentityWebhook":          "enabled:bool replicas:int",
}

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
	for path, keys := range cloudAddonKeys {
		for key := range strings.FieldsSeq(keys) {
			name, typ, _ := strings.Cut(key, ":")
			add(path, name, typ)
		}
	}
}
