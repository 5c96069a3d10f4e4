package compile

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/keelson/keelson/controlplane/internal/revision/userdata"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/change"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

// launchFields are the fields that only a new machine can take on, whatever the cloud.
var launchFields = cloud.Under("group", "role image subnets zones volumes additionalUserData")

// machineFields returns, by path, the settings that only a new machine can take on. Their keys and values are
// stored, and give the fingerprint that running machines carry: spelling one differently replaces those machines.
func (in *Input) machineFields(group *spec.InstanceGroup) (map[string]string, error) {
	whole, launch := group.Spec, spec.InstanceGroupSpec{}
	whole.Image = in.Images[group.Metadata.Name].ID
	ofCluster := map[string]string{}
	for _, path := range slices.Concat(launchFields, in.Cloud.LaunchFields) {
		keys := strings.Split(path, ".")
		if keys[0] == "group" {
			// A field counts whole, also if the path leads into it.
			value := member(reflect.ValueOf(whole), keys[1])
			if names, ok := reflect.TypeAssert[[]string](value); ok {
				value = reflect.ValueOf(union(names)) // their order means nothing
			}
			member(reflect.ValueOf(&launch).Elem(), keys[1]).Set(value)
		} else if value := member(reflect.ValueOf(in.Cluster.Spec), keys[1:]...); !value.IsZero() {
			ofCluster[keys[len(keys)-1]] = fmt.Sprint(reflect.Indirect(value))
		}
	}
	fields, err := change.Flatten("", launch)
	if err != nil {
		return nil, err
	}
	maps.Copy(fields, ofCluster)
	for i, key := range union(in.SSHKeys) {
		fields[fmt.Sprintf("sshKeys[%d]", i)] = key
	}
	return fields, nil
}

// member returns the field that JSON keys name in a struct and the structs within it.
func member(v reflect.Value, keys ...string) reflect.Value {
	for _, key := range keys {
		v = v.Field(slices.IndexFunc(reflect.VisibleFields(v.Type()), func(f reflect.StructField) bool {
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			return name == key
		}))
	}
	return v
}

// fingerprint is short enough, and plain enough, for a label in any cloud.
func fingerprint(fields map[string]string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", fields)))[:20]
}

func (in *Input) userData(group *spec.InstanceGroup, config *nodeconfig.Config) ([]byte, error) {
	if config == nil {
		return userdata.Join(nil, group.Spec.AdditionalUserData)
	}
	boot := nodeconfig.Boot{
		Version: nodeconfig.Version, Cluster: config.Cluster, UID: in.UID, Group: config.Group, Role: config.Role,
		Cloud: in.Cluster.Spec.CloudProvider, Settings: in.Platform.Settings, AssetsURL: in.Platform.AssetsURL,
	}
	if config.Role == nodeconfig.ControlPlane {
		boot.StoreURL = in.Platform.StoreURL
	}
	boot.Seeds = nodeconfig.Seeds(config.Assets)
	if in.Platform.Fetch == "" && in.Platform.AssetsURL == wire.AssetsURL {
		return json.Marshal(boot)
	}
	script, err := userdata.Script(boot, in.Platform.Fetch)
	if err != nil {
		return nil, err
	}
	if group.Spec.WarmPool.Enabled() {
		return userdata.JoinResumable(script, group.Spec.AdditionalUserData)
	}
	return userdata.Join(script, group.Spec.AdditionalUserData)
}
