package api

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// StateVersion is the format of State.
const StateVersion = 1

// MaxMachines is the most machines that one cluster may have.
const MaxMachines = 100

// State is the cloud's record of one cluster. It is saved before it takes effect.
type State struct {
	Version  int      `json:"version"`
	Settings Settings `json:"settings"`
	// Ports maps each port of the balancer to the host's loopback port for it.
	Ports map[int]int `json:"ports"`
	// LastAddress is the latest that a machine was given.
	LastAddress netip.Addr          `json:"lastAddress,omitzero"`
	Groups      map[string]*Group   `json:"groups"`
	Machines    map[string]*Machine `json:"machines"`
	Volumes     map[string]*Volume  `json:"volumes"`
	Faults      []Fault             `json:"faults,omitempty"`
	// Images names the container image archives that every machine imports, in order.
	Images []string `json:"images,omitempty"`
}

// Settings are what keelson declares about a cluster's network and services.
type Settings struct {
	Cluster  string       `json:"cluster"`
	UID      string       `json:"uid"`
	StoreURL string       `json:"storeURL"`
	Blobs    string       `json:"blobs"`
	CIDR     netip.Prefix `json:"cidr"`
	Egress   bool         `json:"egress"`
	// IPv6 gives each machine an address of that family too.
	IPv6 bool `json:"ipv6,omitempty"`
	// Inside are the ranges of pods and Services, which egress does not carry.
	Inside []netip.Prefix `json:"inside,omitempty"`
}

// Template is what keelson declares about a group.
type Template struct {
	Name  string          `json:"name"`
	Role  nodeconfig.Role `json:"role"`
	Min   int             `json:"min"`
	Max   int             `json:"max"`
	Type  string          `json:"type,omitempty"`
	Zones []string        `json:"zones,omitempty"`
	Image string          `json:"image"`
	// Root is the directory of the image, and empty if the name is that of no image.
	Root        string   `json:"root,omitempty"`
	UserData    []byte   `json:"userData"`
	SSHKeys     []string `json:"sshKeys,omitempty"`
	Disks       []Disk   `json:"disks,omitempty"`
	Fingerprint string   `json:"fingerprint"`
	// AutoRepair lets the control plane have the group's machines replaced.
	AutoRepair bool `json:"autoRepair,omitempty"`
	// VM is zero for containers.
	VM VM `json:"vm,omitzero"`
}

// VM is the hardware of a virtual machine.
type VM struct {
	CPUs      int  `json:"cpus"`
	MemoryGiB int  `json:"memoryGiB"`
	NVMe      bool `json:"nvme,omitempty"`
}

// Disk is an extra disk that is made and deleted with its machine.
type Disk struct {
	Device string `json:"device"`
	GiB    int    `json:"gib"`
}

// Group keeps Desired machines of a template.
type Group struct {
	Template
	Desired          int       `json:"desired"`
	LaunchError      string    `json:"launchError,omitempty"`
	LaunchErrorSince time.Time `json:"launchErrorSince,omitzero"`
	// RetryAt holds off launches after one that failed.
	RetryAt time.Time `json:"retryAt,omitzero"`
}

// Machine is one machine. Its state is the one that it is in or is being brought to.
type Machine struct {
	cloud.Machine
	// Template is kept until the machine has been made from it.
	Template    *Template      `json:"template,omitempty"`
	Partitioned bool           `json:"partitioned,omitempty"`
	Notice      *report.Notice `json:"notice,omitempty"`
	// ShuttingDown is set while a machine that is being terminated may still serve its connections.
	ShuttingDown bool `json:"shuttingDown,omitempty"`
	// Imported is how many of the cluster's Images it has imported.
	Imported int `json:"imported,omitempty"`
}

// Volume is an etcd member's disk.
type Volume struct {
	cloud.Volume
	GiB int `json:"gib"`
}

// Live returns the machines of a group that count toward its size, oldest first.
func (s *State) Live(group string) []cloud.Machine {
	return slices.DeleteFunc(s.AllMachines(), func(m cloud.Machine) bool {
		return m.Group != group || m.State == cloud.Terminating
	})
}

// AllMachines returns the machines, oldest first.
func (s *State) AllMachines() []cloud.Machine {
	machines := make([]cloud.Machine, 0, len(s.Machines))
	for _, id := range slices.Sorted(maps.Keys(s.Machines)) {
		machines = append(machines, s.Machines[id].Machine)
	}
	slices.SortStableFunc(machines, func(a, b cloud.Machine) int { return a.Launched.Compare(b.Launched) })
	return machines
}

// AllVolumes returns the volumes, ordered by ID.
func (s *State) AllVolumes() []cloud.Volume {
	volumes := make([]cloud.Volume, 0, len(s.Volumes))
	for _, id := range slices.Sorted(maps.Keys(s.Volumes)) {
		volumes = append(volumes, s.Volumes[id].Volume)
	}
	return volumes
}

// VolumeOf returns the volume of an etcd member, or nil.
func (s *State) VolumeOf(etcd, member string) *Volume {
	for _, volume := range s.Volumes {
		if volume.Etcd == etcd && volume.Member == member {
			return volume
		}
	}
	return nil
}

// String shows a disk in a plan.
func (d Disk) String() string { return fmt.Sprintf("%s (%d GiB)", d.Device, d.GiB) }

// String shows a VM in a plan, and nothing for a container.
func (v VM) String() string {
	if v == (VM{}) {
		return ""
	}
	disks := "virtio"
	if v.NVMe {
		disks = "NVMe"
	}
	return fmt.Sprintf("%d CPUs, %d GiB, %s disks", v.CPUs, v.MemoryGiB, disks)
}
