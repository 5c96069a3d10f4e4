package cli

import "github.com/spf13/cobra"

func newGet(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "addons",
		Aliases: []string{"addon"},
		Short:   "Show which revision of each addon is wanted and applied, and whether it is healthy",
		Example: `  channels get addons
  channels get addons -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.client()
			if err != nil {
				return err
			}
			statuses, err := client.List(cmd.Context())
			if err != nil {
				return err
			}
			return a.showAddons(statuses)
		},
	}
}
