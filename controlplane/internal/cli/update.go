package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/cluster"
	"github.com/keelson/keelson/controlplane/internal/document"
	"github.com/keelson/keelson/controlplane/internal/update"
	"github.com/keelson/keelson/internal/state"
)

// exitChanges is the exit code of a plan with changes, under --detailed-exitcode.
const exitChanges exitCode = 2

type updateOptions struct {
	yes               bool
	ignoreUnsupported bool
	detailedExitCode  bool
	output            format
	// admin, if set, exports a kubeconfig with a credential that lasts this long.
	admin time.Duration
	// source, if set, is the record's documents as files hold them, so that problems name those files.
	source []*document.Document
}

// addFlags adds the flags of every command that plans and updates.
func (o *updateOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVarP(&o.yes, "yes", "y", false, "make the changes; without it, only plan")
	flags.BoolVar(&o.ignoreUnsupported, "ignore-unsupported", false, "go on although the spec has fields that Keelson does not act on")
	flags.BoolVar(&o.detailedExitCode, "detailed-exitcode", false, "exit 2 if the plan has changes")
	o.output = formatTable
	flags.VarP(&o.output, "output", "o", "table, yaml or json")
}

func newUpdateCluster(a *app) *cobra.Command {
	var opts updateOptions
	var export exportOptions
	var exportKubeconfig bool
	var target string
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Publish the spec and make the cloud match it",
		Long: "Publish the spec, apply its addons and make the cloud's resources match it.\n" +
			"No running machine is disturbed: `keelson rolling-update cluster` moves those.",
		Example: `  keelson update cluster demo.k8s.local
  keelson update cluster demo.k8s.local --yes --admin`,
		Args: cobra.MaximumNArgs(1),
	}
	opts.addFlags(cmd)
	export.addFlags(cmd)
	cmd.Flags().BoolVar(&exportKubeconfig, "create-kube-config", true, "with --admin or --user, add the cluster to your kubeconfig")
	cmd.Flags().StringVar(&target, "target", "direct", "only direct is supported")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if target != "direct" {
			return fmt.Errorf("--target %s is not supported: Keelson has no Terraform output, and calls the cloud itself", target)
		}
		c, err := a.open(cmd.Context(), args)
		if err != nil {
			return err
		}
		if err := a.updateCluster(cmd.Context(), c, opts); err != nil {
			return err
		}
		if opts.yes && exportKubeconfig && (export.admin != 0 || export.user != "") {
			return a.exportKubeconfig(cmd.Context(), c, export)
		}
		return nil
	}
	return cmd
}

// updateResult is what an update prints.
type updateResult struct {
	*update.Plan
	Unsupported []document.Problem `json:"unsupported"`
}

// updateCluster plans from the record as it is in c. With --yes, that must be the stored one.
func (a *app) updateCluster(ctx context.Context, c *access.Cluster, opts updateOptions) error {
	set, found := cluster.Read(c.Record.Name, c.Record.Documents, a.Providers)
	if opts.source != nil {
		set, found = cluster.Parse(opts.source, cluster.Options{Providers: a.Providers})
	}
	if err := found.Err(); err != nil {
		return err
	}
	for _, warning := range found.Warnings {
		fmt.Fprintln(a.Stderr, "Warning:", warning)
	}
	result := updateResult{Unsupported: append([]document.Problem{}, found.Unsupported...)}
	if opts.yes && !opts.ignoreUnsupported && len(result.Unsupported) > 0 {
		printUnsupported(a.Stderr, result.Unsupported)
		return errors.New("the spec has unsupported fields; remove them, or pass --ignore-unsupported")
	}
	if opts.yes {
		if err := update.Preflight(ctx, c, set); err != nil {
			return err
		}
	}
	work := func(ctx context.Context) error {
		u, err := update.Prepare(ctx, c, set)
		if err != nil {
			return err
		}
		if u.Next != u.Previous {
			fmt.Fprintf(a.Stderr, "Kubernetes %s, from %s.\n", u.Bundle.KubernetesVersion, u.Bundle.Source.Describe())
		}
		if opts.yes {
			result.Plan, err = u.Apply(ctx)
		} else {
			result.Plan, err = u.Plan(ctx)
		}
		return err
	}
	var err error
	if opts.yes {
		err = c.Locked(ctx, "update cluster", work)
	} else {
		err = work(ctx)
	}
	if err != nil {
		return err
	}
	if err := show(a.Stdout, opts.output, result, func(w io.Writer) { printPlan(w, result, opts.yes) }); err != nil {
		return err
	}
	switch {
	case opts.yes && opts.admin > 0:
		return a.exportKubeconfig(ctx, c, exportOptions{admin: opts.admin})
	case opts.yes || result.Empty():
		return nil
	}
	fmt.Fprintln(a.Stderr, "Nothing was changed. Add --yes to make these changes.")
	if opts.detailedExitCode {
		return exitChanges
	}
	return nil
}

// deletionProtected reads the stored spec, so that protection is lifted by an edit alone.
func deletionProtected(record *state.Record) bool {
	set, _ := cluster.Read(record.Name, record.Documents, nil)
	return set != nil && set.Cluster != nil && set.Cluster.Spec.DeletionProtection
}
