package cluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson/controlplane/internal/schema"
)

// convention is what a new spec for a cloud starts with. It is data, so that specs can be
// written and checked by a keelson that cannot reach the cloud.
type convention struct {
	zonePattern string // matches the cloud's zones, so that --cloud can be left out
	zones       []string
	networkCIDR string
	// subnetCIDR, if set, gives the cluster one subnet for its whole region.
	subnetCIDR string
	// simulated marks a cloud without firewalls, roles, DNS or a choice of balancer. Its workers are one group.
	simulated                       bool
	image, armImage, armTypes       string
	machineType, bastionMachineType string
}

var conventions = map[string]convention{
	"local": {
		zonePattern: `^local-`, zones: []string{"local-a"}, networkCIDR: "172.20.0.0/16", simulated: true, image: "local",
	},
	"aws": {
		zonePattern: `^[a-z]{2,4}(-[a-z]+)+-\d+[a-z]$`, networkCIDR: "172.20.0.0/16",
		image:       "ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id",
		armImage:    "ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/arm64/hvm/ebs-gp3/ami-id",
		armTypes:    `^(a1|[a-z]+\d+g[a-z]*)\.`,
		machineType: "t3.medium", bastionMachineType: "t3.micro",
	},
	"gce": {
		zonePattern: `^[a-z]+-[a-z]+\d+-[a-z]$`, subnetCIDR: "10.0.16.0/20",
		image:       "ubuntu-os-cloud/family/ubuntu-2404-lts-amd64",
		armImage:    "ubuntu-os-cloud/family/ubuntu-2404-lts-arm64",
		armTypes:    `^[a-z]\da-`,
		machineType: "e2-medium", bastionMachineType: "e2-micro",
	},
}

// Clouds returns the names that cloudProvider takes.
func Clouds() []string { return slices.Sorted(maps.Keys(conventions)) }

func unsupportedCloud(name string) error {
	return fmt.Errorf("the cloud %q is not supported; Keelson runs on %s%s", name, strings.Join(Clouds(), ", "), schema.Suggest(name, Clouds()))
}
