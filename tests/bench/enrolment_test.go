//go:build e2e && linux

package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/tests/internal/harness"
	"github.com/keelson/keelson/tests/testenv/growthtest"
)

// BenchmarkEnrolment builds a cluster on plain hosts with one worker and with ten, and then enrols one more.
func BenchmarkEnrolment(b *testing.B) {
	new(growthtest.Table).Run(b, func(b *testing.B, scale int, record growthtest.Record) {
		var workers []string
		for i := range scale {
			workers = append(workers, fmt.Sprint("w", i))
		}
		c := harness.NewMetal(b, harness.HostOptions{Names: append([]string{"a", "late"}, workers...)})
		c.Keelson(slices.Concat([]string{"create", "cluster", c.Name, "--control-plane-hosts", c.Addresses("a"), "--node-hosts", c.Addresses(workers...)}, c.Hosts.Flags)...)
		s := stopwatch{b, c.Try, record, map[string]string{"HOST": strings.TrimSpace(c.Addresses("late"))}}
		s.as("a new cluster").once("update cluster", "update cluster --yes", "validate cluster --wait 10m")
		s.once("toolbox enroll --instance-group nodes --host HOST")
		c.Keelson("validate", "cluster", "--wait", "10m")
		s.thrice("get clusters", "get instances", "validate cluster", "update cluster")
		s.once("toolbox dump --dir dump")
		c.PowerCut("a")
		off := s.as("the control plane is off")
		off.once("get instancegroups", "update cluster")
		off.exits(1, "validate cluster")
		c.PowerOn("a")
		c.Keelson("validate", "cluster", "--wait", "10m")
		s.once("delete cluster --yes --delete-backups")
	})
}
