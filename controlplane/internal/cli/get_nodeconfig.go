package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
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
		c, err := a.open(cmd.Context(), nil)
		if err != nil {
			return err
		}
		revision, err := c.Published(cmd.Context())
		if number != 0 {
			revision, err = c.Revision(cmd.Context(), number)
		}
		if err != nil {
			return err
		}
		group, ok := revision.Groups[args[0]]
		if !ok {
			return fmt.Errorf("revision %d has no group %s; it has %s",
				revision.Number, args[0], strings.Join(slices.Sorted(maps.Keys(revision.Groups)), ", "))
		}
		if group.Config == nil {
			return fmt.Errorf("%s has the role %s, which runs no nodeup", args[0], group.Role)
		}
		return show(a.Stdout, *output, group.Config, nil)
	}
	return cmd
}
