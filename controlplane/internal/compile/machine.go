package compile

import (
	"crypto/sha256"
	"fmt"

	"github.com/keelson/keelson/controlplane/internal/userdata"
	"github.com/keelson/keelson/internal/asset"
	"github.com/keelson/keelson/internal/change"
	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

// machineFields returns, by path, the settings that only a new machine can take on.
func (in *Input) machineFields(group *spec.InstanceGroup) (map[string]string, error) {
	g := &group.Spec
	fields, err := change.Flatten("", spec.InstanceGroupSpec{
		Role: g.Role, Image: in.Images[group.Metadata.Name].ID, MachineType: g.MachineType,
		Subnets: union(g.Subnets), Zones: union(g.Zones), Volumes: g.Volumes, AdditionalUserData: g.AdditionalUserData,

		RootVolumeSize: g.RootVolumeSize, RootVolumeType: g.RootVolumeType, RootVolumeIOPS: g.RootVolumeIOPS,
		RootVolumeThroughput: g.RootVolumeThroughput, RootVolumeOptimization: g.RootVolumeOptimization,
		RootVolumeEncryption: g.RootVolumeEncryption, RootVolumeEncryptionKey: g.RootVolumeEncryptionKey,

		AssociatePublicIP: g.AssociatePublicIP, GCPProvisioningModel: g.GCPProvisioningModel, MaxPrice: g.MaxPrice,
		InstanceInterruptionBehavior: g.InstanceInterruptionBehavior, AdditionalSecurityGroups: union(g.AdditionalSecurityGroups),
		SecurityGroupOverride: g.SecurityGroupOverride, IAM: g.IAM, InstanceMetadata: g.InstanceMetadata,
		DetailedInstanceMonitoring: g.DetailedInstanceMonitoring, CPUCredits: g.CPUCredits, Tenancy: g.Tenancy,
	})
	if err != nil {
		return nil, err
	}
	c := &in.Cluster.Spec
	if c.SSHKeyName != nil {
		fields["sshKeyName"] = *c.SSHKeyName
	}
	if account := c.CloudConfig.GCEServiceAccount; account != "" {
		fields["gceServiceAccount"] = account
	}
	for i, key := range union(in.SSHKeys) {
		fields[fmt.Sprintf("sshKeys[%d]", i)] = key
	}
	return fields, nil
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
	for _, a := range config.Assets {
		if a.Name == asset.Nodeup || a.Name == asset.Protokube {
			boot.Seeds = append(boot.Seeds, a)
		}
	}
	script, err := userdata.Script(boot, in.Platform.Fetch)
	if err != nil {
		return nil, err
	}
	return userdata.Join(script, group.Spec.AdditionalUserData)
}
