package cli

import "github.com/spf13/cobra"

func newDeleteInstance(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "instance ID|NODE",
		Short: "Drain and replace one machine",
		Example: `  keelson delete instance i-0123abcd --name demo.k8s.local --yes
  keelson delete instance i-0123abcd --name demo.k8s.local --cloudonly --surge=false --yes`,
		Args: cobra.ExactArgs(1),
	}
	opts, output := newRollOptions(cmd), outputFlag(cmd, formatTable)
	yes := cmd.Flags().BoolP("yes", "y", false, "replace it; without it, only plan")
	surge := cmd.Flags().Bool("surge", true, "start the replacement first")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := a.open(cmd.Context(), nil)
		if err != nil {
			return err
		}
		opts.Machine, opts.NoSurge = args[0], !*surge
		return a.roll(cmd.Context(), c, opts.options(), *output, *yes, false)
	}
	return cmd
}
