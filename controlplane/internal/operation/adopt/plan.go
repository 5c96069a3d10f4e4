package adopt

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson/controlplane/internal/operation/update"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/pkg/spec"
)

// Plan is where an adoption stands, and what is still to come.
type Plan struct {
	Cluster string `json:"cluster"`
	// Stage is kOps, Borrowed, Aborting, Committed, Clearing or Finished.
	Stage     string           `json:"stage"`
	Obstacles []cloud.Obstacle `json:"obstacles"`
	// Steps are those of the next command that takes --yes.
	Steps []string `json:"steps,omitempty"`
	// Created lists the resources that Keelson adds. Changed has what the commit does to kOps' own, apart from tags.
	Created []engine.ID       `json:"created,omitempty"`
	Changed []update.Resource `json:"changed,omitempty"`
	// Removed lists what of kOps' goes when the adoption is finished.
	Removed []string `json:"removed,omitempty"`
	// Machines and Addons are those that are still kOps'.
	Machines []string `json:"machines,omitempty"`
	Addons   []string `json:"addons,omitempty"`
	Notes    []string `json:"notes,omitempty"`
	// Next is the command to run next.
	Next string `json:"next,omitempty"`

	// record is what the adoption begins with.
	record *state.Record
}

// describe fills in the plan of an adoption that has no obstacle.
func (k *checker) describe(commit *update.Plan) {
	k.Steps = []string{
		"copy kOps' spec, keys, secrets and newest verified snapshots into Keelson's part of the store",
		"set kOps' spec aside, which stops kOps' commands and none of its machines",
		"add what Keelson's machines need; nothing of kOps' is removed",
	}
	controlPlane := slices.DeleteFunc(slices.Clone(k.set.Groups), func(g *spec.InstanceGroup) bool { return g.Spec.Role != spec.RoleControlPlane })
	for _, g := range controlPlane {
		k.Steps = append(k.Steps, "replace the machine of "+g.Metadata.Name+"; its successor takes over etcd's volumes as they are")
	}
	k.Steps = append(k.Steps, "have the other groups launch Keelson's workers; those that run are left alone")
	if len(controlPlane) == 1 {
		k.Notes = append(k.Notes, "The cluster has one control-plane machine, so the API is away while its successor boots: "+
			"expect 5 to 10 minutes, as in kOps' own roll. Running pods carry on.")
	}
	for _, r := range commit.Resources {
		r.Diff = slices.DeleteFunc(r.Diff, func(f engine.Field) bool {
			return strings.HasPrefix(f.Path, "tags") || strings.HasPrefix(f.Path, "owner of")
		})
		switch {
		case strings.HasPrefix(string(r.ID), "store/"), strings.HasPrefix(string(r.ID), "revision/"):
		case r.Action == engine.Create:
			k.Created = append(k.Created, r.ID)
		case len(r.Diff) > 0:
			k.Changed = append(k.Changed, r)
		}
	}
	k.Removed, k.Addons, k.Next = leftovers(k.record.Adoption.Inheritance), k.set.Cluster.Spec.UnmanagedAddons, k.command("--yes")
}

func leftovers(inherited cloud.Inheritance) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(inherited.Claims)), func(claim string) bool { return !inherited.Claims[claim].Leftover })
}

func (a *Adoption) command(flags string) string {
	return "keelson adopt cluster " + a.Name + " " + flags
}

// Status returns the plan of an adoption that has begun.
func (a *Adoption) Status(ctx context.Context) (*Plan, error) {
	s := a.state()
	p := &Plan{Cluster: a.Name, Stage: string(s.Stage), Obstacles: []cloud.Obstacle{}, Removed: leftovers(s.Inheritance), Next: a.command("--yes")}
	if s.Aborting {
		return &Plan{Cluster: a.Name, Stage: "Aborting", Obstacles: p.Obstacles, Next: a.command("--abort --yes")}, nil
	}
	if !a.c.Record.EtcdPermitted {
		return p, nil
	}
	published, err := a.c.Published(ctx)
	if err != nil {
		return nil, err
	}
	machines, err := a.inherited(ctx)
	if err != nil {
		return nil, err
	}
	for _, m := range machines {
		p.Machines = append(p.Machines, fmt.Sprintf("%s (%s)", m.ID, m.Group))
	}
	switch p.Addons = published.Cluster.Spec.UnmanagedAddons; {
	case s.Stage == "":
		p.Stage, p.Next = "Finished", ""
	case s.Stage == cloud.Borrowed && !slices.ContainsFunc(machines, func(m cloud.Machine) bool { return m.Role == nodeconfig.ControlPlane }):
		p.Next = a.command("--commit --yes")
	case s.Stage == cloud.Borrowed:
	case len(machines) > 0:
		p.Next = "keelson adopt nodes --name " + a.Name + " --yes"
		if !slices.ContainsFunc(machines, func(m cloud.Machine) bool { return m.Role == nodeconfig.Worker }) {
			p.Next = "keelson rolling-update cluster " + a.Name + " --yes"
		}
	default:
		p.Next = a.command("--finish --yes")
	}
	return p, nil
}

// inherited lists the machines that are still kOps'.
func (a *Adoption) inherited(ctx context.Context) ([]cloud.Machine, error) {
	machines, err := a.machines(ctx)
	return slices.DeleteFunc(machines, ours), err
}

func (a *Adoption) machines(ctx context.Context) ([]cloud.Machine, error) {
	infra, err := a.c.Infra(ctx)
	if err != nil {
		return nil, err
	}
	groups, err := infra.Groups(ctx)
	return observed{groups: groups}.machines(), err
}
