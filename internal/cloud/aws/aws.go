// Package aws describes Amazon Web Services: the fields, defaults and flags that a cluster has there.
package aws

import (
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/pkg/spec"
)

// The defaults of a new spec, which are also those of a spec that leaves the field out.
const (
	NetworkCIDR        = "172.20.0.0/16"
	MachineType        = "t3.medium"
	BastionMachineType = "t3.micro"
)

var armType = regexp.MustCompile(`^(a1|[a-z]+\d+g[a-z]*)\.`)

// Image returns the default image for a machine type.
func Image(machineType string) string {
	arch := "amd64"
	if armType.MatchString(machineType) {
		arch = "arm64"
	}
	return "ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/" + arch + "/hvm/ebs-gp3/ami-id"
}

// Describe returns what AWS offers.
func Describe() cloud.Description {
	return cloud.Description{
		Fields: slices.Concat(
			cloud.Under("spec", `cloudLabels networkCIDR additionalNetworkCIDRs networkID DisableSubnetTags dnsZone topology.dns.type topology.bastion
				kubernetesApiAccess sshAccess nodePortAccess additionalPolicies externalPolicies serviceAccountIssuerDiscovery
				api.dns api.loadBalancer cloudConfig.manageStorageClasses nodeTerminationHandler containerd.useECRCredentialsForMirrors`),
			cloud.Under("spec", "warmPool networking.kindnet containerd.nvidiaGPU.enabled"), cloud.Under("group", "warmPool"),
			cloud.Under("spec.subnets", "type cidr ipv6CIDR id egress publicIP additionalRoutes"),
			cloud.Under("spec.api.loadBalancer", `sslCertificate sslPolicy crossZoneLoadBalancing additionalSecurityGroups securityGroupOverride accessLog
				subnets.privateIPv4Address subnets.allocationId`),
			cloud.Under("spec.iam", "allowContainerRegistry permissionsBoundary useServiceAccountExternalPermissions serviceAccountExternalPermissions"),
			cloud.Under("spec.etcdClusters.etcdMembers", "volumeType volumeIops volumeThroughput encryptedVolume kmsKeyId"),
			cloud.Under("group", `autoscale autoscalePriority cloudLabels mixedInstancesPolicy capacityRebalance externalLoadBalancers
				suspendProcesses instanceProtection maxInstanceLifetime`),
		),
		LaunchFields: slices.Concat(
			cloud.Under("spec", "sshKeyName"),
			cloud.Under("group", `machineType associatePublicIp maxPrice instanceInterruptionBehavior
				rootVolumeSize rootVolumeType rootVolumeIops rootVolumeThroughput rootVolumeOptimization rootVolumeEncryption rootVolumeEncryptionKey
				additionalSecurityGroups securityGroupOverride iam instanceMetadata detailedInstanceMonitoring cpuCredits tenancy`),
			cloud.Under("group.volumes", "type iops throughput encrypted key deleteOnTermination"),
		),
		Addons: addons(),
		Ignored: slices.Concat(
			cloud.Under("spec", "local project subnets.region"),
			cloud.Under("spec.cloudConfig", "gcpPDCSIDriver gceServiceAccount gceUseStartupScript"),
			cloud.Under("group", "gcpProvisioningModel"),
		),
		Defaults: cloud.Defaults{
			ZonePattern: `^[a-z]{2,4}(-[a-z]+)+-\d+[a-z]$`, NetworkCIDR: NetworkCIDR,
			MachineType: MachineType, BastionMachineType: BastionMachineType, ARMMachineType: "t4g.medium", Image: Image,
		},
		Flags:      flags(),
		Drivers:    cloud.Drivers{Autoscaler: "aws", ExternalDNS: "aws"},
		Provisions: true, Adopts: true, RetypesVolumes: true, IPv6: cloud.IPv6Prefixes,
	}
}

func addons() map[string][]cloud.Key {
	enabled := cloud.Key{Name: "enabled", Type: cloud.Bool}
	return map[string][]cloud.Key{
		"spec.cloudControllerManager": {
			{Name: "image", Type: cloud.String}, {Name: "cloudProvider", Type: cloud.String},
			{Name: "logLevel", Type: cloud.Int}, {Name: "concurrentNodeSyncs", Type: cloud.Int},
			{Name: "nodeStatusUpdateFrequency", Type: cloud.Duration},
		},
		"spec.networking.amazonvpc": cloud.ChartKeys([]cloud.Key{
			{Name: "env", Type: cloud.Env}, {Name: "imageName", Type: cloud.String},
			{Name: "initImageName", Type: cloud.String}, {Name: "networkPolicyAgentImage", Type: cloud.String},
		}...),
		"spec.cloudConfig.awsEBSCSIDriver": cloud.ChartKeys(enabled, cloud.Key{Name: "hostNetwork", Type: cloud.Bool}),
		"spec.awsLoadBalancerController": cloud.ChartKeys([]cloud.Key{
			enabled, {Name: "cpuRequest", Type: cloud.Quantity}, {Name: "cpuLimit", Type: cloud.Quantity},
			{Name: "memoryRequest", Type: cloud.Quantity}, {Name: "memoryLimit", Type: cloud.Quantity},
		}...),
		"spec.podIdentityWebhook": cloud.ChartKeys(enabled, cloud.Key{Name: "replicas", Type: cloud.Int}),
	}
}

func flags() []cloud.Flag {
	return []cloud.Flag{{
		Name: "api-ssl-certificate", Usage: "ARN of a certificate for the API's balancer",
		Set: func(c *spec.Cluster, arn string) error {
			c.Spec.API.LoadBalancer.SSLCertificate = arn
			return nil
		},
	}, {
		Name: "disable-subnet-tags", Usage: "leave existing subnets untagged", Switch: true,
		Set: func(c *spec.Cluster, value string) error {
			c.Spec.DisableSubnetTags = value == "true"
			return nil
		},
	}, {
		Name: "discovery-store", Usage: "a public bucket for the OIDC documents of service-account roles",
		Set: func(c *spec.Cluster, bucket string) error {
			if bucket != "" {
				c.Spec.ServiceAccountIssuerDiscovery = &spec.IssuerDiscovery{
					DiscoveryStore: strings.TrimRight(bucket, "/") + "/" + c.Metadata.Name, EnableAWSOIDCProvider: true,
				}
				c.Spec.IAM.UseServiceAccountExternalPermissions = true
			}
			return nil
		},
	}}
}
