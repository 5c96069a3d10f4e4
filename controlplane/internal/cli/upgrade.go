package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/cluster"
	"github.com/keelson/keelson/controlplane/internal/document"
)

func newUpgradeCluster(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Move a cluster's spec to a newer Kubernetes",
		Long: "Move a cluster's spec to the release that its channel recommends, at most one minor version on.\n" +
			"Only the spec changes: `keelson reconcile cluster --yes` then upgrades the machines.",
		Example: `  keelson upgrade cluster demo.k8s.local
  keelson upgrade cluster demo.k8s.local --kubernetes-version 1.34.3 --yes`,
		Args: cobra.MaximumNArgs(1),
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "change the spec; without it, only show the change")
	channel := cmd.Flags().String("channel", "", "move to this channel: stable, alpha or none")
	version := cmd.Flags().String("kubernetes-version", "", "a release, or the URL of one (default: the channel's)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		stored, err := a.openSpec(cmd.Context(), args)
		if err != nil {
			return err
		}
		d := stored.Documents[0].Clone()
		if *version == "" {
			current := cmp.Or(d.Text("spec", "kubernetesVersion"), cluster.VersionOf(d))
			if *version, err = cluster.Recommended(cmp.Or(*channel, d.Text("spec", "channel")), current); err != nil {
				return err
			}
		}
		sets := []string{"spec.kubernetesVersion=" + *version}
		if *channel != "" {
			sets = append(sets, "spec.channel="+*channel)
		}
		if err := cluster.Edit(d, "", sets, nil); err != nil {
			return err
		}
		return a.proposeSpec(cmd.Context(), stored, cluster.Merge(stored.Documents, []*document.Document{d}), *yes)
	}
	return cmd
}
