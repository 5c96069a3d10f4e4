package api

import (
	"fmt"
	"slices"
	"strings"
)

// FaultName is a way in which the cloud can be made to fail.
type FaultName string

// The faults.
const (
	FaultLaunch       FaultName = "launch"
	FaultAPI          FaultName = "api"
	FaultStore        FaultName = "store"
	FaultAttach       FaultName = "attach"
	FaultAssetMissing FaultName = "asset-missing"
	FaultAssetCorrupt FaultName = "asset-corrupt"
	FaultUserData     FaultName = "user-data"
	FaultIdentity     FaultName = "identity"
)

// Target is a kind of thing that a fault can be limited to.
type Target string

// The kinds of target.
const (
	TargetGroup   Target = "group"
	TargetMachine Target = "machine"
	TargetVolume  Target = "volume"
	TargetDigest  Target = "SHA-256"
)

// FaultKind describes a fault.
type FaultKind struct {
	Name    FaultName
	Effect  string
	Targets []Target
}

// Limits names the kinds of target, as in "machine or group".
func (k FaultKind) Limits() string {
	names := make([]string, len(k.Targets))
	for i, target := range k.Targets {
		names[i] = string(target)
	}
	return strings.Join(names, " or ")
}

// FaultKinds lists every fault.
func FaultKinds() []FaultKind {
	machines := []Target{TargetMachine, TargetGroup}
	return []FaultKind{
		{FaultLaunch, "the cloud refuses to launch machines", []Target{TargetGroup}},
		{FaultAPI, "the cloud's API returns errors", machines},
		{FaultStore, "machines cannot read or write the state store", machines},
		{FaultAttach, "volumes will not attach", []Target{TargetMachine, TargetGroup, TargetVolume}},
		{FaultAssetMissing, "the mirror does not have an asset", []Target{TargetDigest}},
		{FaultAssetCorrupt, "the mirror serves an asset with wrong bytes", []Target{TargetDigest}},
		{FaultUserData, "user-data cannot fetch nodeup from the store", machines},
		{FaultIdentity, "proofs of identity are badly signed, so joins are refused", machines},
	}
}

// Fault is a fault that is set. Without a target it applies to all.
type Fault struct {
	Name   FaultName `json:"name"`
	Target string    `json:"target,omitempty"`
}

// Fault returns an error if the fault is set for all, or for one of the targets.
func (s *State) Fault(name FaultName, targets ...string) error {
	for _, fault := range s.Faults {
		if fault.Name == name && (fault.Target == "" || slices.Contains(targets, fault.Target)) {
			return fmt.Errorf("%w: the fault %q is set", ErrUnavailable, name)
		}
	}
	return nil
}
