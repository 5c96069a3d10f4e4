package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/controlplane/internal/spec/specstore"
	"github.com/keelson/keelson/pkg/spec"
)

func newEdit(a *app) *cobra.Command {
	return verb("edit", "Change a stored spec",
		editCommand(a, spec.KindCluster, &cobra.Command{
			Use:   "cluster [CLUSTER]",
			Short: "Change a cluster's spec, in an editor or with --set and --unset",
			Example: `  keelson edit cluster demo.k8s.local
  keelson edit cluster demo.k8s.local --set spec.kubelet.maxPods=64 --unset spec.hooks`,
			Args: cobra.MaximumNArgs(1),
		}),
		editCommand(a, spec.KindInstanceGroup, &cobra.Command{
			Use:     "instancegroup GROUP",
			Aliases: groupAliases,
			Short:   "Change an instance group, in an editor or with --set and --unset",
			Example: `  keelson edit ig nodes --name demo.k8s.local --set spec.minSize=3 --set spec.maxSize=5
  keelson edit ig nodes --name demo.k8s.local --set spec.nodeLabels=example.com/tier=web`,
			Args: cobra.ExactArgs(1),
		}),
	)
}

func editCommand(a *app, kind string, cmd *cobra.Command) *cobra.Command {
	var set, unset []string
	editFlags(cmd.Flags(), &set, &unset)
	cmd.Long = cmd.Short + ".\nThe editor is KUBE_EDITOR, else EDITOR, else vi."
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := ""
		if kind != spec.KindCluster {
			name, args = args[0], nil
		}
		stored, err := a.openSpec(cmd.Context(), args)
		if err != nil {
			return err
		}
		d, err := findDocument(stored.Documents, kind, cmp.Or(name, stored.Name))
		if err != nil {
			return err
		}
		if len(set)+len(unset) == 0 {
			return a.editDocument(cmd.Context(), stored, d)
		}
		edited := d.Clone()
		if err := cluster.Fields(a.Providers, cluster.VersionOf(a.Providers, stored.Documents[0])).Edit(edited, set, unset); err != nil {
			return err
		}
		return a.saveEdited(cmd.Context(), stored, d, edited)
	}
	return cmd
}

// editDocument lets the user change one document, and stores it. Work that cannot be stored stays in its file.
func (a *app) editDocument(ctx context.Context, stored *specstore.Spec, d *document.Document) error {
	data, err := document.Encode(d)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp("", "keelson-*.yaml")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = cmp.Or(err, file.Close()); err != nil {
		return err
	}
	editor := cmp.Or(os.Getenv("KUBE_EDITOR"), os.Getenv("EDITOR"), "vi")
	// Not tied to ctx: in an editor, Ctrl-C is just a key.
	run := exec.CommandContext(context.WithoutCancel(ctx), "sh", "-c", editor+` "$1"`, "editor", file.Name())
	run.Stdin, run.Stdout, run.Stderr = a.console.Stdin, a.console.Stdout, a.console.Stderr
	release := live.Hold(ctx)
	err = run.Run()
	if release(); err != nil {
		err = fmt.Errorf("editor %s: %w", editor, err)
	} else if docs, problems := document.Load(nil, file.Name()); len(problems) > 0 {
		err = problems[0]
	} else if len(docs) > 1 {
		err = docs[1].Problem("", "only one document can be edited at a time")
	} else {
		err = a.saveEdited(context.WithoutCancel(ctx), stored, d, docs[0])
	}
	if err != nil {
		return fmt.Errorf("%w\nYour edit is kept in %s", err, file.Name())
	}
	return os.Remove(file.Name())
}

func (a *app) saveEdited(ctx context.Context, stored *specstore.Spec, before, after *document.Document) error {
	if cluster.ID(after) != cluster.ID(before) || cluster.KindOf(after) == "" {
		return after.Problem("metadata.name", "an edit cannot change the apiVersion, kind or name of %s", cluster.ID(before))
	}
	return a.saveSpec(ctx, stored, cluster.Merge(stored.Documents, []*document.Document{after}))
}
