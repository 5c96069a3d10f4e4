package settle

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/revision/history"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
)

// goal is what has changed since a revision was last seen in force. It does not depend on which run published
// the changes, so repeating a command that failed waits for the same things.
type goal struct {
	revision *state.Revision
	// source is how protokube names the addons that it must have loaded.
	source string
	addons map[string]bool
	// channels is set if the list of channels by URL changed. Only protokube knows the names of their addons.
	channels bool
	// sizes holds the minimum of each group that is new or larger.
	sizes map[string]int
}

// newGoal takes the revisions from the last one in force to the published one.
func newGoal(revisions []*state.Revision, source string) *goal {
	g := &goal{revision: revisions[len(revisions)-1], source: source, addons: map[string]bool{}, sizes: map[string]int{}}
	for i, r := range revisions[1:] {
		maps.Copy(g.addons, history.ChangedAddons(revisions[i], r))
		g.channels = g.channels || !slices.Equal(revisions[i].Channels, r.Channels)
	}
	for name, group := range g.revision.Groups {
		if group.Role != nodeconfig.Bastion && group.Min > revisions[0].Groups[name].Min {
			g.sizes[name] = group.Min
		}
	}
	return g
}

// addEnrolled adds the groups in which a host has been enrolled since a time. It may have taken another's place, or its own, which no revision shows.
func (g *goal) addEnrolled(groups []cloud.GroupStatus, since time.Time) {
	for _, status := range groups {
		if group := g.revision.Groups[status.Name]; len(group.Hosts) > 0 && slices.ContainsFunc(status.Machines, func(m cloud.Machine) bool { return m.Launched.After(since) }) {
			g.sizes[status.Name] = group.Min
		}
	}
}

func (g *goal) changed(addon string) bool {
	return g.addons[addon] || g.channels && !history.HasAddon(g.revision, addon)
}

// look is how far a goal is at one moment.
type look struct {
	// addons are those that the goal is about, and pending those of them that are not in force.
	addons, pending []report.Addon
	// waits has a line for all that is not in force.
	waits []string
	// refused are the addons that the API turns down. lacking are those that need a kind, a namespace or a
	// webhook, while nothing that could bring it is still starting.
	refused, lacking []report.Addon
}

func (g *goal) look(reports access.Reports, groups []cloud.GroupStatus) (l look) {
	if reports.Stale != nil {
		return look{waits: []string{"no protokube answers: " + reports.Stale.Error()}}
	}
	i := slices.IndexFunc(reports.Protokubes, func(k report.Protokube) bool {
		return k.Leader && k.Published >= g.revision.Number && cmp.Or(k.AddonSource, g.source) == g.source && len(k.Addons) > 0
	})
	if i < 0 {
		return look{waits: []string{fmt.Sprintf("no protokube has loaded the addons of revision %d", g.revision.Number)}}
	}
	for _, addon := range reports.Protokubes[i].Addons {
		// An addon that is not applied is part of the spec that is not in force, whenever that began.
		if !g.changed(addon.Name) && !addon.Failed {
			continue
		}
		if l.addons = append(l.addons, addon); addon.Healthy {
			continue
		}
		l.pending, l.waits = append(l.pending, addon), append(l.waits, describe(addon))
		if addon.Refused {
			l.refused = append(l.refused, addon)
		} else if addon.Lacking {
			l.lacking = append(l.lacking, addon)
		}
	}
	agents := reports.Agents()
	for _, name := range slices.Sorted(maps.Keys(g.sizes)) {
		var status cloud.GroupStatus
		if i := slices.IndexFunc(groups, func(s cloud.GroupStatus) bool { return s.Name == name }); i >= 0 {
			status = groups[i]
		}
		if wait := growthWait(status, g.sizes[name], agents); wait != "" {
			l.waits = append(l.waits, "group "+name+": "+wait)
		}
	}
	if len(l.lacking) < len(l.waits) {
		l.lacking = nil
	}
	return l
}

func describe(addon report.Addon) string { return "addon " + addon.Name + ": " + addon.Reason }

// growthWait says what a group lacks to have this many machines that have been healthy.
func growthWait(status cloud.GroupStatus, size int, agents map[string]report.Agent) string {
	ready, why := 0, status.LaunchError
	for _, m := range status.Machines {
		switch agent := agents[m.ID].Report; {
		case m.State == cloud.Terminating:
		case agent.LastGood != 0:
			ready++
		case why == "" && len(agent.Problems) > 0 && !agent.Problems[0].Waiting:
			why = fmt.Sprintf("%s: %s: %s", m.ID, agent.Problems[0].Cause, agent.Problems[0].Message)
		}
	}
	if ready >= size {
		return ""
	}
	if why != "" {
		why = ": " + why
	}
	return fmt.Sprintf("%d of %d machines are ready%s", ready, size, why)
}
