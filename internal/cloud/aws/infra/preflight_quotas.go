package infra

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

// quota is one of the account's in the region, by its codes in Service Quotas.
type quota struct {
	what, service, code string
	// scale is how many of what is counted make one of the quota's own unit. Zero means one.
	scale float64
}

var (
	vpcQuota      = quota{what: "VPCs", service: "vpc", code: "L-F678F1CE"}
	gatewayQuota  = quota{what: "internet gateways", service: "vpc", code: "L-A4707A72"}
	addressQuota  = quota{what: "elastic addresses", service: "ec2", code: "L-0263D0A3"}
	balancerQuota = quota{what: "network load balancers", service: "elasticloadbalancing", code: "L-69A177A2"}
	gp3Quota      = quota{what: "GiB of gp3 volumes", service: "ebs", code: "L-7A658B76", scale: 1024}
)

// cpuClass is the machine families that share their quotas of vCPUs.
type cpuClass struct{ name, onDemand, spot string }

var (
	standardCPUs = cpuClass{"standard", "L-1216C47A", "L-34B43A08"}
	graphicsCPUs = cpuClass{"G and VT", "L-DB2E81BA", "L-3819A6DF"}
	computeCPUs  = cpuClass{"P", "L-417A185B", "L-7212CCBC"}
)

// cpuQuota returns the quota that a machine type counts against. It does not know the rarer families'.
func cpuQuota(machineType string, spot bool) (q quota, known bool) {
	var class cpuClass
	switch machineType[:max(0, strings.IndexAny(machineType, "0123456789"))] {
	case "a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z":
		class = standardCPUs
	case "g", "gr", "vt":
		class = graphicsCPUs
	case "p":
		class = computeCPUs
	default:
		return quota{}, false
	}
	if spot {
		return quota{what: "vCPUs of " + class.name + " spot machines", service: "ec2", code: class.spot}, true
	}
	return quota{what: "vCPUs of " + class.name + " on-demand machines", service: "ec2", code: class.onDemand}, true
}

// demand is how much of a quota the cluster takes, and how much others have.
type demand struct {
	atRest, withSurge, used float64
	// warming is taken besides atRest until the warm pools' machines have been stopped.
	warming float64
}

// inPools is cloud.Intent.Need for the machines of the warm pools.
func (p preflight) inPools(cost func(cloud.Group) float64) (sum float64) {
	for _, g := range p.intent.Groups {
		sum += float64(poolSize(g)) * cost(g)
	}
	return sum
}

func (p preflight) quotaChecks() (checks []cloud.Check) {
	for _, run := range []func(context.Context, *cloud.Findings) error{p.checkCPUs, p.checkStorage, p.checkNetworks, p.checkAddresses, p.checkBalancers} {
		checks = append(checks, cloud.Check{Name: "quotas", Needs: "servicequotas:GetServiceQuota and servicequotas:GetAWSDefaultServiceQuota", Run: run})
	}
	return checks
}

func (p preflight) checkQuota(ctx context.Context, findings *cloud.Findings, q quota, d demand) error {
	limit, err := p.limit(ctx, q)
	if err != nil {
		return fmt.Errorf("%s: %w", q.what, err)
	}
	free := math.Floor(max(0, limit-d.used))
	has := fmt.Sprintf("%s has %.0f of %.0f free", p.region, free, limit)
	remedy := fmt.Sprintf("aws service-quotas request-service-quota-increase --region %s --service-code %s --quota-code %s --desired-value %.0f",
		p.region, q.service, q.code, math.Ceil((d.used+max(d.withSurge, d.atRest+d.warming))/max(q.scale, 1)))
	switch {
	case math.Round(d.atRest) > free:
		findings.Add(cloud.Failed, fmt.Sprintf("%s: the cluster needs %.0f, and %s", q.what, d.atRest, has), remedy)
	case math.Round(d.withSurge) > free:
		findings.Add(cloud.Warning, fmt.Sprintf("%s: a rolling update needs %.0f, and %s", q.what, d.withSurge, has), remedy)
	case math.Round(d.atRest+d.warming) > free:
		findings.Add(cloud.Warning, fmt.Sprintf("%s: the cluster needs %.0f while its warm pools fill, and %s", q.what, d.atRest+d.warming, has), remedy)
	}
	return nil
}

// limit falls back on AWS' default, since only some quotas have a value for each account.
func (p preflight) limit(ctx context.Context, q quota) (float64, error) {
	own, err := p.quotas.GetServiceQuota(ctx, &servicequotas.GetServiceQuotaInput{ServiceCode: &q.service, QuotaCode: &q.code})
	value := val(own).Quota
	if absent(err) {
		var usual *servicequotas.GetAWSDefaultServiceQuotaOutput
		usual, err = p.quotas.GetAWSDefaultServiceQuota(ctx, &servicequotas.GetAWSDefaultServiceQuotaInput{ServiceCode: &q.service, QuotaCode: &q.code})
		value = val(usual).Quota
	}
	if err == nil && val(value).Value == nil {
		return 0, fmt.Errorf("AWS gives no value for %s", q.code)
	}
	return val(val(value).Value) * max(q.scale, 1), err
}

// checkCount is for what a roll takes no more of.
func (p preflight) checkCount(ctx context.Context, findings *cloud.Findings, q quota, needed, used int) error {
	return p.checkQuota(ctx, findings, q, demand{atRest: float64(needed), withSurge: float64(needed), used: float64(used)})
}

// checkCPUs counts a group of several types as its first.
func (p preflight) checkCPUs(ctx context.Context, findings *cloud.Findings) error {
	instances, err := p.describeInstances(ctx, nil)
	if err != nil {
		return err
	}
	instances = slices.DeleteFunc(instances, isIdle)
	first := func(g cloud.Group) string { return machineTypes(&g.Spec.Spec)[0] }
	cpus, err := p.cpusOf(ctx, append(each(p.intent.Groups, first), each(instances, typeOf)...))
	if err != nil {
		return err
	}
	used := map[quota]float64{}
	for _, i := range instances {
		q, _ := cpuQuota(typeOf(i), i.item.InstanceLifecycle == ec2types.InstanceLifecycleTypeSpot)
		used[q] += cpus[typeOf(i)]
	}
	var checked []quota
	for _, g := range p.intent.Groups {
		for _, spot := range []bool{false, true} {
			q, known := cpuQuota(first(g), spot)
			pooled := !spot && poolSize(g) > 0 // A pool has no spot machines.
			if share(g, spot) == 0 && !pooled || slices.Contains(checked, q) {
				continue
			} else if !known {
				findings.Add(cloud.Unchecked, "Keelson does not know which quota "+first(g)+" counts against", "")
				continue
			}
			checked = append(checked, q)
			cost := func(other cloud.Group) float64 {
				if its, _ := cpuQuota(first(other), spot); its != q {
					return 0
				}
				return cpus[first(other)]
			}
			d := demand{used: used[q]}
			d.atRest, d.withSurge = p.intent.Need(func(other cloud.Group) float64 { return cost(other) * share(other, spot) })
			if !spot {
				d.warming = p.inPools(cost)
			}
			if err := p.checkQuota(ctx, findings, q, d); err != nil {
				return err
			}
		}
	}
	return nil
}

func typeOf(i found[ec2types.Instance]) string { return string(i.item.InstanceType) }

// isIdle reports whether an instance counts against no quota.
func isIdle(i found[ec2types.Instance]) bool {
	state := val(i.item.State).Name
	return state != ec2types.InstanceStateNamePending && state != ec2types.InstanceStateNameRunning
}

// share returns the part of a group's first machines that are spot machines, or that are not.
func share(g cloud.Group, spot bool) float64 {
	if g.Min == 0 {
		return 0
	}
	onDemand := float64(g.Min)
	if mix := scaling(g).MixedInstancesPolicy; mix != nil {
		base := min(float64(*mix.InstancesDistribution.OnDemandBaseCapacity), onDemand)
		onDemand = base + math.Ceil((onDemand-base)*float64(*mix.InstancesDistribution.OnDemandPercentageAboveBaseCapacity)/100)
	} else if g.Spec.Spec.MaxPrice != "" {
		onDemand = 0
	}
	if spot {
		return 1 - onDemand/float64(g.Min)
	}
	return onDemand / float64(g.Min)
}

func (p preflight) cpusOf(ctx context.Context, types []string) (map[string]float64, error) {
	in := &ec2.DescribeInstanceTypesInput{Filters: []ec2types.Filter{{Name: new("instance-type"), Values: set(types)}}}
	listed, err := all(ctx, ec2.NewDescribeInstanceTypesPaginator(p.ec2, in), func(page *ec2.DescribeInstanceTypesOutput) []ec2types.InstanceTypeInfo { return page.InstanceTypes })
	cpus := map[string]float64{}
	for _, t := range listed {
		cpus[string(t.InstanceType)] = float64(val(val(t.VCpuInfo).DefaultVCpus))
	}
	return cpus, err
}

func (p preflight) checkStorage(ctx context.Context, findings *cloud.Findings) error {
	volumes, err := p.describeVolumes(ctx, nil)
	if err != nil {
		return err
	}
	gp3 := func(kind string, size int) float64 {
		if kind != "gp3" {
			return 0
		}
		return float64(size)
	}
	disks := func(g cloud.Group) (gib float64) {
		for _, device := range blockDevices(&g.Spec.Spec) {
			gib += gp3(string(device.Ebs.VolumeType), int(*device.Ebs.VolumeSize))
		}
		return gib
	}
	besides := p.inPools(disks) // A stopped machine keeps its disks.
	for _, v := range p.intent.Volumes {
		besides += gp3(v.Member.VolumeType, v.Member.VolumeSize)
	}
	atRest, withSurge := p.intent.Need(disks)
	d := demand{atRest: atRest + besides, withSurge: withSurge + besides}
	for _, v := range volumes {
		d.used += gp3(string(v.item.VolumeType), int(val(v.item.Size)))
	}
	return p.checkQuota(ctx, findings, gp3Quota, d)
}

func (p preflight) checkNetworks(ctx context.Context, findings *cloud.Findings) error {
	if sharesNetwork(p.spec) {
		return nil
	}
	vpcs, err := p.describeVPCs(ctx, nil)
	if err != nil {
		return err
	}
	// One that another account shares counts against that account.
	account, err := p.account(ctx)
	if err != nil {
		return err
	}
	own := 0
	for _, vpc := range vpcs {
		if val(vpc.item.OwnerId) == account {
			own++
		}
	}
	if err := p.checkCount(ctx, findings, vpcQuota, 1, own); err != nil {
		return err
	}
	gateways, err := p.describeGateways(ctx, nil)
	if err != nil {
		return err
	}
	own = 0
	for _, gateway := range gateways {
		if owner := val(gateway.item.OwnerId); owner == account || owner == "" {
			own++
		}
	}
	return p.checkCount(ctx, findings, gatewayQuota, 1, own)
}

// newAddresses counts the elastic addresses that the cluster's NAT gateways are still to be given.
func (p preflight) newAddresses() int {
	var gateways []string
	for _, subnet := range natUsers(p.spec) {
		if natAddress(subnet) == "" {
			gateways = append(gateways, natKey(subnet))
		}
	}
	return len(set(gateways))
}

func (p preflight) checkAddresses(ctx context.Context, findings *cloud.Findings) error {
	if p.newAddresses() == 0 {
		return nil
	}
	out, err := p.ec2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{})
	if err != nil {
		return err
	}
	// Those of AWS' own services, and those from the account's own ranges, do not count.
	counted := slices.DeleteFunc(out.Addresses, func(a ec2types.Address) bool {
		return a.ServiceManaged != "" || strings.HasPrefix(val(a.PublicIpv4Pool), "ipv4pool-")
	})
	return p.checkCount(ctx, findings, addressQuota, p.newAddresses(), len(counted))
}

func (p preflight) checkBalancers(ctx context.Context, findings *cloud.Findings) error {
	listed, err := all(ctx, elb.NewDescribeLoadBalancersPaginator(p.elb, &elb.DescribeLoadBalancersInput{}),
		func(page *elb.DescribeLoadBalancersOutput) []elbtypes.LoadBalancer { return page.LoadBalancers })
	if err != nil {
		return err
	}
	listed = slices.DeleteFunc(listed, func(lb elbtypes.LoadBalancer) bool { return lb.Type != elbtypes.LoadBalancerTypeEnumNetwork })
	return p.checkCount(ctx, findings, balancerQuota, countBalancers(p.spec, p.intent.Model), len(listed))
}

func countBalancers(s *spec.ClusterSpec, model cloud.Model) int {
	keys := []string{innerBalancer, outerBalancer(s)}
	if model.Has(nodeconfig.Bastion) {
		keys = append(keys, bastionBalancer(s))
	}
	return len(set(keys))
}
