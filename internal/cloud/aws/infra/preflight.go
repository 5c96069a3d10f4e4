package infra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"

	"github.com/keelson/keelson/internal/cloud"
)

// preflight returns the checks of the account that a new cluster is about to be built in.
func (c *cluster) preflight(intent cloud.Intent) []cloud.Check {
	if !intent.New {
		return nil
	}
	p := preflight{c, intent}
	checks := slices.Concat([]cloud.Check{
		{Name: "permissions", Needs: "iam:SimulatePrincipalPolicy and iam:GetRole", Run: p.checkPermissions},
		{Name: "machine types", Needs: "ec2:DescribeAvailabilityZones, ec2:DescribeSubnets and ec2:DescribeInstanceTypeOfferings", Run: p.checkMachineTypes},
		{Name: "images", Needs: "ec2:DescribeImages, ec2:DescribeInstanceTypes and ssm:GetParameter", Run: p.checkImages},
	}, p.quotaChecks(), p.bucketChecks())
	for i, check := range checks {
		checks[i].Run = func(ctx context.Context, findings *cloud.Findings) error { return brief(check.Run(ctx, findings)) }
	}
	return checks
}

// preflight is one run of the checks.
type preflight struct {
	*cluster
	intent cloud.Intent
}

// checkMachineTypes finds each group's types in each of its zones. An Auto Scaling group takes one that is not, and fails to launch.
func (p preflight) checkMachineTypes(ctx context.Context, findings *cloud.Findings) error {
	out, err := p.ec2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{})
	if err != nil {
		return err
	}
	zones := set(each(out.AvailabilityZones, func(z ec2types.AvailabilityZone) string { return val(z.ZoneName) }))
	for _, subnet := range p.spec.Subnets {
		if subnet.Zone != "" && !slices.Contains(zones, subnet.Zone) {
			findings.Add(cloud.Failed, "this account has no zone "+subnet.Zone, "choose among "+strings.Join(zones, ", "))
		}
	}
	offeredIn, err := p.offerings(ctx)
	if err != nil {
		return err
	}
	zoneOf, err := p.subnetZones(ctx)
	for _, g := range p.intent.Groups {
		for _, name := range g.Spec.Spec.Subnets {
			if zone := zoneOf[name]; slices.Contains(zones, zone) {
				checkOffered(g, zone, offeredIn, findings)
			}
		}
	}
	return err
}

// subnetZones returns the zone of each subnet by its name, and with an error those that the spec gives.
// It leaves out an existing subnet that AWS does not list, which the plan reports.
func (p preflight) subnetZones(ctx context.Context) (map[string]string, error) {
	zones := map[string]string{}
	var unknown []string
	for _, subnet := range p.spec.Subnets {
		if zones[subnet.Name] = subnet.Zone; zoneUnknown(subnet) {
			unknown = append(unknown, subnet.ID)
		}
	}
	if len(unknown) == 0 {
		return zones, nil
	}
	listed, err := p.describeSubnets(ctx, []ec2types.Filter{{Name: new("subnet-id"), Values: unknown}})
	for _, subnet := range p.spec.Subnets {
		if i := slices.IndexFunc(listed, func(have found[ec2types.Subnet]) bool { return have.id == subnet.ID }); i >= 0 {
			zones[subnet.Name] = val(listed[i].item.AvailabilityZone)
		}
	}
	return zones, err
}

func checkOffered(g cloud.Group, zone string, offeredIn map[string][]string, findings *cloud.Findings) {
	types := machineTypes(&g.Spec.Spec)
	missing := slices.DeleteFunc(slices.Clone(types), func(name string) bool { return slices.Contains(offeredIn[name], zone) })
	verdict := cloud.Warning
	if len(missing) == len(types) {
		verdict = cloud.Failed
	}
	for _, name := range missing {
		remedy := "choose another machine type"
		if elsewhere := set(offeredIn[name]); len(elsewhere) > 0 {
			remedy += ", or one of the zones " + strings.Join(elsewhere, ", ")
		}
		findings.Add(verdict, fmt.Sprintf("group %s: %s does not offer %s", g.Name, zone, name), remedy)
	}
}

// offerings returns the zones of each of the groups' machine types.
func (p preflight) offerings(ctx context.Context) (map[string][]string, error) {
	var types []string
	for _, g := range p.intent.Groups {
		types = append(types, machineTypes(&g.Spec.Spec)...)
	}
	in := &ec2.DescribeInstanceTypeOfferingsInput{
		LocationType: ec2types.LocationTypeAvailabilityZone, Filters: []ec2types.Filter{{Name: new("instance-type"), Values: set(types)}},
	}
	listed, err := all(ctx, ec2.NewDescribeInstanceTypeOfferingsPaginator(p.ec2, in),
		func(page *ec2.DescribeInstanceTypeOfferingsOutput) []ec2types.InstanceTypeOffering {
			return page.InstanceTypeOfferings
		})
	zones := map[string][]string{}
	for _, o := range listed {
		zones[string(o.InstanceType)] = append(zones[string(o.InstanceType)], val(o.Location))
	}
	return zones, err
}

func (p preflight) checkImages(ctx context.Context, findings *cloud.Findings) error {
	for _, g := range p.intent.Groups {
		s := &g.Spec.Spec
		_, err := p.Image(ctx, g.Spec)
		if _, isCall := errors.AsType[*smithy.OperationError](err); isCall && !absent(err) && code(err) != "InvalidAMIID.Malformed" {
			return err
		} else if err != nil {
			findings.Add(cloud.Failed, fmt.Sprintf("group %s: %v", g.Name, brief(err)), "correct the group's image or machineType")
			continue
		}
		image, _ := p.image(ctx, s.Image) // Image has just read it.
		if image.State != ec2types.ImageStateAvailable {
			findings.Add(cloud.Failed, fmt.Sprintf("group %s: the image %s is %s", g.Name, val(image.ImageId), image.State), "wait until it is available, or name another")
		}
		for _, device := range image.BlockDeviceMappings {
			if size := int(val(val(device.Ebs).VolumeSize)); val(device.DeviceName) == val(image.RootDeviceName) && size > s.RootVolumeSize {
				findings.Add(cloud.Failed, fmt.Sprintf("group %s: the image %s has %d GiB, and the root volume only %d", g.Name, val(image.ImageId), size, s.RootVolumeSize),
					"raise the group's rootVolumeSize")
			}
		}
	}
	return nil
}
