package cli

import (
	"cmp"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/report"
)

type instance struct {
	ID       string             `json:"id"`
	Node     string             `json:"node"`
	Group    string             `json:"group"`
	Role     nodeconfig.Role    `json:"role"`
	State    cloud.MachineState `json:"state"`
	Revision int                `json:"revision"`
	Phase    report.Phase       `json:"phase,omitempty"`
}

func newGetInstances(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "instances [CLUSTER]",
		Aliases: []string{"instance"},
		Short:   "Show the cluster's machines",
		Example: "  keelson get instances --name demo.k8s.local",
		Args:    cobra.MaximumNArgs(1),
	}
	output := outputFlag(cmd, formatTable)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		c, err := a.open(ctx, args)
		if err != nil {
			return err
		}
		infra, err := c.Infra(ctx)
		if err != nil {
			return err
		}
		groups, err := infra.Groups(ctx)
		if err != nil {
			return err
		}
		reports, err := c.Reports(ctx)
		if err != nil {
			return err
		}
		agents, instances := reports.Agents(), []instance{}
		for _, group := range groups {
			for _, m := range group.Machines {
				r := agents[m.ID].Report
				instances = append(instances, instance{m.ID, m.Node, m.Group, m.Role, m.State, r.Applied, r.Phase})
			}
		}
		slices.SortFunc(instances, func(a, b instance) int { return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.ID, b.ID)) })
		return show(a.Stdout, *output, instances, func(w io.Writer) {
			row(w, "ID", "NODE", "GROUP", "ROLE", "STATE", "PHASE", "REVISION")
			for _, i := range instances {
				row(w, i.ID, i.Node, i.Group, string(i.Role), string(i.State), string(i.Phase), strconv.Itoa(i.Revision))
			}
		})
	}
	return cmd
}
