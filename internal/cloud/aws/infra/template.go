package infra

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/aws/platform"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

// latest is the version of its template that a group launches from.
const latest = "$Latest"

type templateSpec struct {
	Name string
	// Data lacks the two references, which request fills in.
	Data                   *ec2types.RequestLaunchTemplateData
	Profile, SecurityGroup *ref
	// Labels are the group's own, the only tags that a plan to create it shows.
	Labels map[string]string
}

func (w templateSpec) request() *ec2types.RequestLaunchTemplateData {
	data := *w.Data
	data.IamInstanceProfile = &ec2types.LaunchTemplateIamInstanceProfileSpecificationRequest{Name: new(w.Profile.String())}
	data.NetworkInterfaces = slices.Clone(data.NetworkInterfaces)
	data.NetworkInterfaces[0].Groups = set(append([]string{w.SecurityGroup.String()}, data.NetworkInterfaces[0].Groups...))
	return &data
}

func (c *cluster) templateKind() *kind[templateSpec, ec2types.LaunchTemplate] {
	type f = found[ec2types.LaunchTemplate]
	return &kind[templateSpec, ec2types.LaunchTemplate]{
		name: "launch-template", retag: c.retagEC2,
		load: func(ctx context.Context) ([]f, error) {
			return all(ctx, ec2.NewDescribeLaunchTemplatesPaginator(c.ec2, &ec2.DescribeLaunchTemplatesInput{Filters: c.mine(), MaxResults: new(int32(200))}),
				func(page *ec2.DescribeLaunchTemplatesOutput) []f {
					return each(page.LaunchTemplates, func(t ec2types.LaunchTemplate) f {
						return f{item: t, id: val(t.LaunchTemplateId), tags: ec2Tags(t.Tags)}
					})
				})
		},
		remove: func(ctx context.Context, t f) error {
			return gone(c.ec2.DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateId: &t.id}))
		},
		shows: func(w templateSpec) settings {
			shown := templateSettings(w.request())
			maps.DeleteFunc(shown, func(path, _ string) bool {
				key, isLabel := strings.CutPrefix(path, "instance tags.")
				return strings.Contains(path, " tags.") && (!isLabel || w.Labels[key] == "")
			})
			return shown
		},
		create: func(ctx context.Context, w templateSpec, t tags) (string, error) {
			out, err := c.ec2.CreateLaunchTemplate(ctx, &ec2.CreateLaunchTemplateInput{
				LaunchTemplateName: &w.Name, LaunchTemplateData: w.request(), TagSpecifications: t.on(ec2types.ResourceTypeLaunchTemplate),
			})
			return val(val(val(out).LaunchTemplate).LaunchTemplateId), err
		},
		compare: func(ctx context.Context, d *resource.Diff, w templateSpec, have ec2types.LaunchTemplate) error {
			out, err := c.ec2.DescribeLaunchTemplateVersions(ctx, &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: have.LaunchTemplateId, Versions: []string{latest}})
			if err != nil || len(out.LaunchTemplateVersions) == 0 {
				return cmp.Or(err, engine.Transient(errNotListed))
			}
			current, wanted := recast[ec2types.RequestLaunchTemplateData](out.LaunchTemplateVersions[0].LaunchTemplateData), w.request()
			if d.Settings(templateSettings(current), templateSettings(wanted)) {
				d.Then(func(ctx context.Context) error {
					return only(c.ec2.CreateLaunchTemplateVersion(ctx, &ec2.CreateLaunchTemplateVersionInput{LaunchTemplateId: have.LaunchTemplateId, LaunchTemplateData: wanted}))
				})
			}
			return nil
		},
	}
}

// launch is what a group's template refers to.
type launch struct {
	cloud.Group
	profile, keyPair *ref
	keyName          string
	userData         []byte
}

// machineTags are those of a group's instances and of their disks and interfaces.
func (b *builder) machineTags(g cloud.Group) tags {
	t := tags{"Name": names.Group(b.ref.Name, g.Name, g.Role)}
	maps.Copy(t, g.Spec.Spec.CloudLabels)
	t[names.TagGroup], t[names.TagRole] = g.Name, string(g.Role)
	if g.Role == nodeconfig.ControlPlane {
		t["k8s.io/role/control-plane"] = "1"
	} else {
		t["k8s.io/role/"+strings.ToLower(string(g.Role))] = "1"
	}
	return t
}

func (b *builder) addTemplate(l launch) *ref {
	name := b.nameOf("launch-template", l.Name, names.Group(b.ref.Name, l.Name, l.Role))
	var err error
	if l.userData, err = platform.UserData(l.UserData); err != nil {
		b.refuse(fmt.Errorf("group %s: %w", l.Name, err))
	}
	data := b.templateData(l)
	b.checks = append(b.checks, func(ctx context.Context) error {
		image, err := b.image(ctx, l.Image.ID)
		data.BlockDeviceMappings[0].DeviceName = new(val(image.RootDeviceName))
		return err
	})
	return add(b, b.templates, want[templateSpec]{
		Key: l.Name, needs: []*ref{l.profile, l.keyPair, b.groupOf[l.Name]}, Tags: b.machineTags(l.Group),
		Spec: templateSpec{Name: name, Data: data, Profile: l.profile, SecurityGroup: b.groupOf[l.Name], Labels: l.Spec.Spec.CloudLabels},
	})
}

// templateSettings flattens a template, so that the order of tags and groups does not count. User-data may hold the user's secrets.
func templateSettings(data *ec2types.RequestLaunchTemplateData) settings {
	rest := *data
	rest.TagSpecifications, rest.UserData = nil, nil
	rest.NetworkInterfaces = slices.Clone(rest.NetworkInterfaces)
	for i := range rest.NetworkInterfaces {
		rest.NetworkInterfaces[i].Groups = set(rest.NetworkInterfaces[i].Groups)
	}
	out := flat(rest)
	out["UserData"] = digest([]byte(val(data.UserData)))
	for _, s := range data.TagSpecifications {
		for key, value := range ec2Tags(s.Tags) {
			out[string(s.ResourceType)+" tags."+key] = cmp.Or(value, `""`)
		}
	}
	return out
}

func (b *builder) templateData(l launch) *ec2types.RequestLaunchTemplateData {
	g := &l.Spec.Spec
	first, _, _ := strings.Cut(g.MachineType, ",")
	data := &ec2types.RequestLaunchTemplateData{
		ImageId: &l.Image.ID, InstanceType: ec2types.InstanceType(first), KeyName: given(l.keyName), EbsOptimized: g.RootVolumeOptimization,
		UserData:            given(base64.StdEncoding.EncodeToString(l.userData)),
		Monitoring:          &ec2types.LaunchTemplatesMonitoringRequest{Enabled: &g.DetailedInstanceMonitoring},
		BlockDeviceMappings: blockDevices(g),
		MetadataOptions: &ec2types.LaunchTemplateInstanceMetadataOptionsRequest{
			HttpEndpoint:            ec2types.LaunchTemplateInstanceMetadataEndpointStateEnabled,
			HttpTokens:              ec2types.LaunchTemplateHttpTokensState(g.InstanceMetadata.HTTPTokens),
			HttpPutResponseHopLimit: new(int32(g.InstanceMetadata.HTTPPutResponseHopLimit)),
			// An account can turn this on for all that leave it unset, and EC2 then refuses tags with a slash in their keys.
			InstanceMetadataTags: ec2types.LaunchTemplateInstanceMetadataTagsStateDisabled,
		},
		// The host's name is then the instance's ID, as the Node's is.
		PrivateDnsNameOptions: &ec2types.LaunchTemplatePrivateDnsNameOptionsRequest{HostnameType: ec2types.HostnameTypeResourceName, EnableResourceNameDnsARecord: new(true)},
		NetworkInterfaces: []ec2types.LaunchTemplateInstanceNetworkInterfaceSpecificationRequest{{
			DeviceIndex: new(int32(0)), DeleteOnTermination: new(true), Groups: g.AdditionalSecurityGroups,
			AssociatePublicIpAddress: new(hasPublicIPv4(b.spec, g)),
		}},
	}
	launchWithIPv6(b.spec, g, data)
	if g.CPUCredits != "" {
		data.CreditSpecification = &ec2types.CreditSpecificationRequest{CpuCredits: &g.CPUCredits}
	}
	if g.Tenancy != "" {
		data.Placement = &ec2types.LaunchTemplatePlacementRequest{Tenancy: ec2types.Tenancy(g.Tenancy)}
	}
	if g.MaxPrice != "" && !mixed(g) {
		data.InstanceMarketOptions = &ec2types.LaunchTemplateInstanceMarketOptionsRequest{
			MarketType:  ec2types.MarketTypeSpot,
			SpotOptions: &ec2types.LaunchTemplateSpotMarketOptionsRequest{MaxPrice: &g.MaxPrice, InstanceInterruptionBehavior: ec2types.InstanceInterruptionBehavior(g.InstanceInterruptionBehavior)},
		}
	}
	// The fingerprint is in the template, not on the group, so that no machine can get one without the other.
	t := b.common(b.machineTags(l.Group))
	t[names.TagFingerprint] = l.Fingerprint
	maps.Copy(t, poolTags(l.Group))
	for _, resource := range []ec2types.ResourceType{ec2types.ResourceTypeInstance, ec2types.ResourceTypeVolume, ec2types.ResourceTypeNetworkInterface} {
		data.TagSpecifications = append(data.TagSpecifications, ec2types.LaunchTemplateTagSpecificationRequest{ResourceType: resource, Tags: t.ec2()})
	}
	return data
}

// blockDevices puts the root volume first. Only the image knows its device's name.
func blockDevices(g *spec.InstanceGroupSpec) []ec2types.LaunchTemplateBlockDeviceMappingRequest {
	root := spec.Volume{
		Size: g.RootVolumeSize, Type: g.RootVolumeType, IOPS: g.RootVolumeIOPS, Throughput: g.RootVolumeThroughput,
		Encrypted: g.RootVolumeEncryption, Key: g.RootVolumeEncryptionKey,
	}
	return each(append([]spec.Volume{root}, g.Volumes...), func(v spec.Volume) ec2types.LaunchTemplateBlockDeviceMappingRequest {
		return ec2types.LaunchTemplateBlockDeviceMappingRequest{DeviceName: &v.Device, Ebs: &ec2types.LaunchTemplateEbsBlockDeviceRequest{
			VolumeSize: new(int32(v.Size)), VolumeType: ec2types.VolumeType(v.Type), Iops: given(int32(v.IOPS)), Throughput: given(int32(v.Throughput)),
			Encrypted: new(on(v.Encrypted)), KmsKeyId: given(v.Key), DeleteOnTermination: new(on(v.DeleteOnTermination)),
		}}
	})
}
