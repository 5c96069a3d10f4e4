package cli

import "github.com/spf13/cobra"

func newReconcileCluster(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Update the cluster, and then roll its machines",
		Example: `  keelson reconcile cluster demo.k8s.local
  keelson reconcile cluster demo.k8s.local --yes`,
		Args: cobra.MaximumNArgs(1),
	}
	opts := updateOptions{roll: newRollOptions(cmd)}
	opts.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := a.open(cmd.Context(), args)
		if err != nil {
			return err
		}
		return a.updateCluster(cmd.Context(), c, opts)
	}
	return cmd
}
