package system

import (
	"fmt"
	"regexp"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/facts"
)

const (
	// updatesPath sorts after the image's 20auto-upgrades, which stays as it is.
	updatesPath    = "/etc/apt/apt.conf.d/99keelson-updates"
	updatesPackage = "unattended-upgrades"
	dnfUpdatesUnit = "dnf-automatic.service"
)

// updates turns the system's own upgrades of its packages on or off. Without a policy they are as the image has them.
// Wherever apt's may run, they spare the held packages.
func (s *System) updates(in Input) ([]engine.Resource, error) {
	apt := func(text string) []engine.Resource {
		return []engine.Resource{s.host.File(host.File{Path: updatesPath, Content: []byte(text)})}
	}
	var held string
	for _, prefix := range in.Config.Host.HeldPrefixes {
		if prefix == "" || !packageName.MatchString(prefix+"0") { // A whole name cannot end in a dash.
			return nil, fmt.Errorf("held packages: %q does not start a package's name", prefix)
		}
		// The two colons add to the image's list. Each entry is a pattern for the start of a name.
		held += `Unattended-Upgrade::Package-Blacklist:: "` + regexp.QuoteMeta(prefix) + "\";\n"
	}
	switch policy := in.Config.Host.UpdatePolicy; {
	case in.upgradesItself():
		return apt("APT::Periodic::Enable \"1\";\nAPT::Periodic::Update-Package-Lists \"1\";\nAPT::Periodic::Unattended-Upgrade \"1\";\n" + held), nil
	case policy == nodeconfig.ExternalUpdates && in.Facts.Packages == facts.Apt:
		return apt("APT::Periodic::Enable \"0\";\n"), nil
	case held != "" && in.Facts.Packages == facts.Apt:
		return apt(held), nil
	case policy == nodeconfig.ExternalUpdates && in.Facts.Packages == facts.DNF && !in.Config.Host.HasHook(dnfUpdatesUnit):
		return []engine.Resource{s.host.Unit(host.NeverStarted(dnfUpdatesUnit))}, nil
	}
	return nil, nil
}

func (in Input) upgradesItself() bool {
	return in.Config.Host.UpdatePolicy == nodeconfig.AutomaticUpdates && in.Facts.Packages == facts.Apt
}
