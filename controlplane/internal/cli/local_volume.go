package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/internal/cloud/local/api"
)

func newLocalVolumes(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "volumes",
		Short:   "List etcd's volumes and the machines that hold them",
		Example: "  keelson toolbox local volumes --name demo.k8s.local",
		Args:    cobra.NoArgs,
	}
	output := outputFlag(cmd, formatTable)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := callLocal(cmd.Context(), a, api.GetStatus, api.None{})
		if err != nil {
			return err
		}
		volumes := status.AllVolumes()
		return show(a.Stdout, *output, volumes, func(w io.Writer) {
			row(w, "ID", "ETCD", "MEMBER", "ZONE", "HOLDER")
			for _, v := range volumes {
				row(w, v.ID, v.Etcd, v.Member, v.Zone, cmp.Or(v.Holder, "-"))
			}
		})
	}
	return cmd
}

func newLocalWipeVolume(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "wipe-volume VOLUME",
		Short:   "Blank a volume, and lose its data",
		Long:    "Blank a volume, and lose its data. If a running machine holds it, that machine is powered off and on around the wipe.",
		Example: "  keelson toolbox local wipe-volume vol-0123abcd --name demo.k8s.local",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := callLocal(cmd.Context(), a, api.WipeVolume, args[0])
			if err == nil {
				fmt.Fprintf(a.Stdout, "Volume %s is blank.\n", args[0])
			}
			return err
		},
	}
}
