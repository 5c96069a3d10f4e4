package cli

import (
	"github.com/spf13/cobra"

	"github.com/keelson/keelson/channels"
)

func newRemove(a *app) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "remove ADDON",
		Short: "Delete the objects that were applied for an addon",
		Long:  "Delete the objects that were applied for an addon. Without --yes, it only lists them.",
		Example: `  channels remove dashboard
  channels remove dashboard --yes --remove-data`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "make the changes")
	a.removeDataFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := a.client()
		if err != nil {
			return err
		}
		status, err := client.Remove(cmd.Context(), args[0], !yes)
		return a.showChanges([]channels.Status{status}, !yes, err)
	}
	return cmd
}
