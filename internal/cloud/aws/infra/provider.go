// Package infra is AWS as keelson sees it: it makes a cluster's resources, lists what is the cluster's, and rolls its machines.
package infra

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/pkg/spec"
)

// Provider is Amazon Web Services.
type Provider struct{}

// Honours lists the cloud-specific fields of a spec that are acted on.
func (*Provider) Honours() []string {
	under := func(parent, children string) []string {
		return each(strings.Fields(children), func(child string) string { return parent + "." + child })
	}
	return slices.Concat(
		under("spec", `cloudLabels networkCIDR additionalNetworkCIDRs networkID DisableSubnetTags dnsZone topology.dns.type topology.bastion
			kubernetesApiAccess sshAccess nodePortAccess sshKeyName additionalPolicies externalPolicies serviceAccountIssuerDiscovery
			api.dns api.loadBalancer networking.amazonvpc cloudConfig.awsEBSCSIDriver cloudConfig.manageStorageClasses
			cloudControllerManager awsLoadBalancerController podIdentityWebhook nodeTerminationHandler`),
		under("spec.subnets", "type cidr ipv6CIDR id egress publicIP additionalRoutes"),
		under("spec.api.loadBalancer", `sslCertificate sslPolicy crossZoneLoadBalancing additionalSecurityGroups securityGroupOverride accessLog
			subnets.privateIPv4Address subnets.allocationId`),
		under("spec.iam", "allowContainerRegistry permissionsBoundary useServiceAccountExternalPermissions serviceAccountExternalPermissions"),
		under("spec.etcdClusters.etcdMembers", "volumeType volumeIops volumeThroughput encryptedVolume kmsKeyId"),
		under("group", `machineType autoscale autoscalePriority cloudLabels associatePublicIp maxPrice instanceInterruptionBehavior
			rootVolumeSize rootVolumeType rootVolumeIops rootVolumeThroughput rootVolumeOptimization rootVolumeEncryption rootVolumeEncryptionKey
			mixedInstancesPolicy capacityRebalance additionalSecurityGroups securityGroupOverride iam instanceMetadata externalLoadBalancers
			suspendProcesses detailedInstanceMonitoring instanceProtection maxInstanceLifetime cpuCredits tenancy`),
		under("group.volumes", "type iops throughput encrypted key deleteOnTermination"),
	)
}

var (
	regionOfZone = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)+-\d+`)
	armType      = regexp.MustCompile(`^(a1|[a-z]+\d+g[a-z]*)\.`)
)

func regionOf(s *spec.ClusterSpec) string {
	if len(s.Subnets) == 0 {
		return ""
	}
	return regionOfZone.FindString(s.Subnets[0].Zone)
}

// sharesNetwork reports whether the VPC is the user's.
func sharesNetwork(s *spec.ClusterSpec) bool {
	return s.NetworkID != "" || slices.ContainsFunc(s.Subnets, func(subnet spec.Subnet) bool { return subnet.ID != "" })
}

func fill[T comparable](field *T, value T) { *field = cmp.Or(*field, value) }

// Complete implements cloud.Provider.
func (*Provider) Complete(cluster *spec.Cluster, groups []*spec.InstanceGroup) error {
	s := &cluster.Spec
	for i := range s.Subnets {
		if subnet := &s.Subnets[i]; regionOfZone.MatchString(subnet.Name) {
			fill(&subnet.Zone, subnet.Name)
		}
	}
	if !sharesNetwork(s) {
		fill(&s.NetworkCIDR, "172.20.0.0/16")
	}
	if lb := &s.API.LoadBalancer; lb.SSLCertificate != "" {
		fill(&lb.SSLPolicy, "ELBSecurityPolicy-TLS13-1-2-2021-06")
	}
	for _, etcd := range s.EtcdClusters {
		for i := range etcd.Members {
			m := &etcd.Members[i]
			completeDisk(&m.VolumeSize, 20, &m.VolumeType, &m.VolumeIOPS)
		}
	}
	for _, g := range groups {
		completeGroup(&g.Spec)
	}
	return checkLimits(cluster, groups)
}

func completeDisk(size *int, usual int, kind *string, iops *int) {
	fill(size, usual)
	fill(kind, "gp3")
	if *kind == "io1" || *kind == "io2" {
		fill(iops, min(3000, 50**size))
	}
}

func completeGroup(g *spec.InstanceGroupSpec) {
	machineType, rootSize, arch := "t3.medium", 64, "amd64"
	switch g.Role {
	case spec.RoleBastion:
		machineType, rootSize = "t3.micro", 32
	case spec.RoleNode:
		rootSize = 128
	}
	if types := val(g.MixedInstancesPolicy).Instances; len(types) > 0 {
		machineType = types[0]
	}
	g.MachineType = cmp.Or(strings.ReplaceAll(g.MachineType, " ", ""), machineType)
	if armType.MatchString(g.MachineType) {
		arch = "arm64"
	}
	fill(&g.Image, "ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/"+arch+"/hvm/ebs-gp3/ami-id")
	fill(&g.InstanceMetadata.HTTPTokens, "required")
	fill(&g.InstanceMetadata.HTTPPutResponseHopLimit, 1)
	completeDisk(&g.RootVolumeSize, rootSize, &g.RootVolumeType, &g.RootVolumeIOPS)
	for i := range g.Volumes {
		v := &g.Volumes[i]
		completeDisk(&v.Size, 20, &v.Type, &v.IOPS)
	}
}
