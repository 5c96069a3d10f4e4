package daemon

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/cloud/local/api"
)

var validDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)

func faultKind(name api.FaultName) (api.FaultKind, error) {
	var names []string
	for _, kind := range api.FaultKinds() {
		if kind.Name == name {
			return kind, nil
		}
		names = append(names, string(kind.Name))
	}
	return api.FaultKind{}, fmt.Errorf("there is no fault %q; use one of: %s", name, strings.Join(names, ", "))
}

// setFault refuses a target that does not exist, since such a fault would silently do nothing.
func setFault(state *api.State, fault api.Fault) error {
	kind, err := faultKind(fault.Name)
	if err != nil {
		return err
	}
	exists := map[api.Target]bool{
		api.TargetGroup:   state.Groups[fault.Target] != nil,
		api.TargetMachine: state.Machines[fault.Target] != nil,
		api.TargetVolume:  state.Volumes[fault.Target] != nil,
		api.TargetDigest:  validDigest.MatchString(fault.Target),
	}
	if fault.Target != "" && !slices.ContainsFunc(kind.Targets, func(target api.Target) bool { return exists[target] }) {
		return fmt.Errorf("fault %s: %q is not a %s of cluster %s", fault.Name, fault.Target, kind.Limits(), state.Settings.Cluster)
	}
	if !slices.Contains(state.Faults, fault) {
		state.Faults = append(state.Faults, fault)
	}
	return nil
}

// clearFault lifts a fault from its target, or without one from all.
func clearFault(state *api.State, fault api.Fault) error {
	if _, err := faultKind(fault.Name); err != nil {
		return err
	}
	if fault.Target != "" && state.Fault(fault.Name) != nil {
		return fmt.Errorf("fault %s is set for all: clear it without naming %s", fault.Name, fault.Target)
	}
	state.Faults = slices.DeleteFunc(state.Faults, func(set api.Fault) bool {
		return set.Name == fault.Name && (fault.Target == "" || set.Target == fault.Target)
	})
	return nil
}
