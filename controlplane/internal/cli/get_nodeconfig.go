package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/internal/stored/state"
)

func newGetNodeconfig(a *app) *cobra.Command {
	var number int
	cmd := &cobra.Command{
		Use:   "nodeconfig GROUP",
		Short: "Print the config that a group's machines are given",
		Long:  "Print the config that a group's machines are given. It includes the content of file assets.",
		Example: `  keelson get nodeconfig nodes --name demo.k8s.local
  keelson get nodeconfig nodes --name demo.k8s.local --revision 3 -o json`,
		Args: cobra.ExactArgs(1),
	}
	output := outputFlag(cmd, formatYAML)
	cmd.Flags().IntVar(&number, "revision", 0, "the revision (default: the published one)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, _, group, err := a.openGroup(cmd.Context(), args[0], number)
		if err != nil {
			return err
		}
		return show(a.Stdout, *output, group.Config, nil)
	}
	return cmd
}

// openGroup returns a group that runs nodeup, as it is in a revision or, for 0, in the published one.
func (a *app) openGroup(ctx context.Context, name string, number int) (c *access.Cluster, revision *state.Revision, group state.Group, err error) {
	if c, err = a.open(ctx, nil); err != nil {
		return nil, nil, group, err
	}
	if number == 0 {
		revision, err = c.Published(ctx)
	} else {
		revision, err = c.Revision(ctx, number)
	}
	if err != nil {
		return nil, nil, group, err
	}
	group, ok := revision.Groups[name]
	if !ok {
		err = fmt.Errorf("revision %d has no group %s; it has %s", revision.Number, name, strings.Join(slices.Sorted(maps.Keys(revision.Groups)), ", "))
	} else if group.Config == nil {
		err = fmt.Errorf("%s has the role %s, which runs no nodeup", name, group.Role)
	}
	return c, revision, group, err
}
