package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/internal/cloud/local/api"
)

func newLocalFault(a *app) *cobra.Command {
	var kinds strings.Builder
	for _, kind := range api.FaultKinds() {
		fmt.Fprintf(&kinds, "\n  %-14s %s (TARGET: a %s)", kind.Name, kind.Effect, kind.Limits())
	}
	cmd := &cobra.Command{
		Use:   "fault [NAME [TARGET]]",
		Short: "Make the cloud fail in one way, until the fault is cleared",
		Long:  "Make the cloud fail in one way, for one target or for all. Without NAME, list the faults that are set.\n" + kinds.String(),
		Example: `  keelson toolbox local fault launch --name demo.k8s.local
  keelson toolbox local fault store i-0123abcd --name demo.k8s.local
  keelson toolbox local fault store --clear --name demo.k8s.local`,
		Args: cobra.MaximumNArgs(2),
	}
	lift := cmd.Flags().Bool("clear", false, "lift the fault from TARGET, or from all")
	output := outputFlag(cmd, formatTable)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 || *lift {
			args = append(args, "", "")
			call := api.SetFault
			if *lift {
				call = api.ClearFault
			}
			if _, err := callLocal(cmd.Context(), a, call, api.Fault{Name: api.FaultName(args[0]), Target: args[1]}); err != nil {
				return err
			}
		}
		status, err := callLocal(cmd.Context(), a, api.GetStatus, api.None{})
		if err != nil {
			return err
		}
		return show(a.Stdout, *output, append([]api.Fault{}, status.Faults...), func(w io.Writer) {
			if len(status.Faults) == 0 {
				fmt.Fprintln(w, "No fault is set.")
				return
			}
			row(w, "FAULT", "TARGET")
			for _, fault := range status.Faults {
				row(w, string(fault.Name), cmp.Or(fault.Target, "all"))
			}
		})
	}
	return cmd
}
