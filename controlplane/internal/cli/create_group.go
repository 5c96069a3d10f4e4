package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/pkg/spec"
)

var groupAliases = []string{"instancegroups", "ig"}

func newCreateGroup(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "instancegroup GROUP",
		Aliases: groupAliases,
		Short:   "Add an instance group to a cluster's spec",
		Example: `  keelson create instancegroup batch --name demo.k8s.local
  keelson create ig batch --name demo.k8s.local --edit=false --set spec.maxSize=10`,
		Args: cobra.ExactArgs(1),
	}
	var set, unset []string
	flags := cmd.Flags()
	editFlags(flags, &set, &unset)
	output := outputFlag(cmd, formatYAML)
	roleName := flags.String("role", "node", "node, control-plane, apiserver or bastion")
	subnets := flags.StringSlice("subnet", nil, "subnets of the cluster (default: all but the utility ones)")
	zones := flags.StringSlice("zone", nil, "zones (default: all of the cluster's)")
	edit := flags.Bool("edit", false, "open an editor first (default: if stdin is a terminal)")
	dryRun := flags.Bool("dry-run", false, "print the group, and store nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		role, ok := spec.ParseRole(*roleName)
		if !ok {
			return fmt.Errorf("--role %s: use node, control-plane, apiserver or bastion", *roleName)
		}
		stored, err := a.openSpec(cmd.Context(), nil)
		if err != nil {
			return err
		}
		if _, err := findDocument(stored.Documents, spec.KindInstanceGroup, args[0]); err == nil {
			return fmt.Errorf("cluster %s already has the group %s", stored.Name, args[0])
		}
		view, _ := a.parseAsWritten(stored.Documents, cluster.Partial)
		group, err := view.NewGroup(args[0], role, *subnets, *zones)
		if err != nil {
			return err
		}
		if err := cluster.Fields(a.Providers, view.Cluster.Spec.KubernetesVersion).Edit(group, set, unset); err != nil {
			return err
		}
		stdin, _ := a.console.Stdin.(*os.File)
		docs := []*document.Document{group}
		switch {
		case *dryRun:
			if err := a.vet(cluster.Merge(stored.Documents, docs), a.editStage(stored.Documents), false); err != nil {
				return err
			}
			return showDocuments(a.Stdout, *output, docs, true, nil)
		case *edit, !flags.Changed("edit") && stdin != nil && term.IsTerminal(int(stdin.Fd())):
			return a.editDocument(cmd.Context(), stored, group)
		}
		return a.saveSpec(cmd.Context(), stored, cluster.Merge(stored.Documents, docs))
	}
	return cmd
}
