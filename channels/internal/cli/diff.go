package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/channels"
)

func newDiff(a *app) *cobra.Command {
	var detailed bool
	cmd := &cobra.Command{
		Use:   "diff [channel] LOCATION...",
		Short: "Show, field by field, what applying channels would change",
		Long:  "Show, field by field, what applying channels would change. The values of Secrets are hidden.",
		Example: `  channels diff ./channel.yaml
  channels diff ./channel.yaml --detailed-exitcode`,
		Args: cobra.MinimumNArgs(1),
	}
	cmd.Flags().BoolVar(&detailed, "detailed-exitcode", false, "exit with 2 if there are changes")
	a.recreateFlag(cmd)
	a.removeDataFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 && args[0] == "channel" {
			args = args[1:]
		}
		client, err := a.client()
		if err != nil {
			return err
		}
		statuses, err := client.Plan(cmd.Context(), channels.Source{Locations: args})
		if err != nil {
			return err
		}
		err = a.show(statuses, func(w io.Writer) {
			for _, s := range statuses {
				for _, change := range s.Changes {
					fmt.Fprintf(w, "# %s: %s\n%s", s.Name, describe(change), change.Diff)
				}
			}
		})
		if err = cmp.Or(err, failures(statuses)); err == nil && detailed && changes(statuses) > 0 {
			return errChanges
		}
		return err
	}
	return cmd
}
