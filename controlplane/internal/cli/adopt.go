package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/operation/adopt"
)

// adoptOptions holds the flags of every command under `adopt`.
type adoptOptions struct {
	yes     bool
	timeout time.Duration
}

func (o *adoptOptions) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "make the changes; without it, only read")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 20*time.Minute, "how long any one wait may take")
}

func (a *app) openAdoption(ctx context.Context, args []string, opts adoptOptions) (*adopt.Adoption, error) {
	name, err := a.clusterName(args)
	if err != nil {
		return nil, err
	}
	env, err := a.env(ctx)
	if err != nil {
		return nil, err
	}
	adoption := &adopt.Adoption{Env: env, Name: name, Stores: a.Stores, Out: live.New(a.Stderr), Timeout: opts.timeout}
	return adoption, adoption.Open(ctx)
}

func newAdoptCluster(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Take over a running kOps cluster on AWS",
		Long: `Take over a running kOps cluster on AWS. Without --yes it only reads, and shows each obstacle with its remedy, and the plan.
With --yes it replaces the control-plane machines one at a time, which --abort undoes. --commit ends the way back.
Once the workers are Keelson's, --finish removes what kOps left. If a command stops, run it again.`,
		Example: `  keelson adopt cluster prod.example.com --state s3://kops-state
  keelson adopt cluster prod.example.com --yes
  keelson adopt cluster prod.example.com --abort --yes
  keelson adopt cluster prod.example.com --commit --yes`,
		Args: cobra.MaximumNArgs(1),
	}
	var opts adoptOptions
	opts.addFlags(cmd)
	output, flags := outputFlag(cmd, formatTable), cmd.Flags()
	abort := flags.Bool("abort", false, "give the cluster back to kOps")
	commit := flags.Bool("commit", false, "end the way back to kOps")
	finish := flags.Bool("finish", false, "remove kOps' controllers, policies and files")
	cmd.MarkFlagsMutuallyExclusive("abort", "commit", "finish")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		adoption, err := a.openAdoption(ctx, args, opts)
		switch {
		case err != nil:
			return err
		case *abort:
			return a.abortAdoption(ctx, adoption, opts.yes)
		case *commit && opts.yes:
			err = adoption.Commit(ctx)
		case *commit:
			err = adoption.MayCommit(ctx)
		case *finish && opts.yes:
			err = adoption.Finish(ctx)
		case *finish:
			err = adoption.MayFinish(ctx)
		case !adoption.Begun():
			return a.beginAdoption(ctx, adoption, opts.yes, *output)
		case opts.yes:
			err = adoption.Run(ctx, nil)
		}
		if err != nil {
			return err
		}
		return a.showAdoption(ctx, adoption, *output)
	}
	return cmd
}

func (a *app) beginAdoption(ctx context.Context, adoption *adopt.Adoption, yes bool, output format) error {
	plan, err := adoption.Check(ctx)
	if err != nil {
		return err
	}
	// A command prints one document, so with --yes that is the last.
	if output == formatTable || !yes || len(plan.Obstacles) > 0 {
		if err := show(a.Stdout, output, plan, func(w io.Writer) { printAdoption(w, plan, !yes) }); err != nil {
			return err
		}
	}
	switch {
	case len(plan.Obstacles) > 0:
		return fmt.Errorf("%s in the way; nothing was changed", count(len(plan.Obstacles), "obstacle"))
	case !yes:
		return a.onlyPlanned(false)
	}
	if err := adoption.Run(ctx, plan); err != nil {
		return err
	}
	return a.showAdoption(ctx, adoption, output)
}

func (a *app) abortAdoption(ctx context.Context, adoption *adopt.Adoption, yes bool) error {
	if err := adoption.MayAbort(); err != nil {
		return err
	}
	if !yes {
		return errors.New("--abort replaces each of Keelson's machines with one of kOps', and removes all that Keelson added; add --yes")
	}
	if err := adoption.Abort(ctx); err != nil {
		return err
	}
	fmt.Fprintf(a.Stderr, "%s is kOps'. To check that, run: kops update cluster %[1]s\n", adoption.Name)
	return nil
}

func (a *app) showAdoption(ctx context.Context, adoption *adopt.Adoption, output format) error {
	plan, err := adoption.Status(ctx)
	if err != nil {
		return err
	}
	return show(a.Stdout, output, plan, func(w io.Writer) { printAdoption(w, plan, true) })
}

var adoptionStages = map[string]string{
	"kOps":      "is kOps'",
	"Borrowed":  "is being adopted, and --abort can give it back to kOps",
	"Aborting":  "is on its way back to kOps",
	"Committed": "is Keelson's, and still has what kOps' workers and controllers need",
	"Clearing":  "is Keelson's, and what kOps left is being removed",
	"Finished":  "is an ordinary Keelson cluster",
}

func printAdoption(w io.Writer, p *adopt.Plan, next bool) {
	fmt.Fprintf(w, "%s %s.\n", p.Cluster, adoptionStages[p.Stage])
	for _, o := range p.Obstacles {
		fmt.Fprintf(w, "\nObstacle: %s\n  Remedy: %s\n", oneLine(o.Problem), strings.ReplaceAll(o.Remedy, "\n", "\n          "))
	}
	printList(w, "--yes does this, and --abort undoes it:", p.Steps)
	printList(w, "Keelson adds:", p.Created)
	if len(p.Changed) > 0 {
		fmt.Fprintln(w, "\n--commit tags kOps' resources, and changes:")
		printResources(w, p.Changed, maxShownValue)
	}
	printList(w, "--finish removes, with kOps' controllers:", p.Removed)
	printList(w, "Machines that are still kOps':", p.Machines)
	printList(w, "Addons that stay as kOps left them, until `keelson adopt addon`:", p.Addons)
	printList(w, "Note:", p.Notes)
	if next && p.Next != "" {
		fmt.Fprintln(w, "\nNext:", p.Next)
	}
}

func printList[T ~string](w io.Writer, title string, lines []T) {
	if len(lines) > 0 {
		fmt.Fprintln(w, "\n"+title)
	}
	for _, line := range lines {
		fmt.Fprintln(w, " ", line)
	}
}

func newAdoptNodes(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "nodes [NODE...]",
		Aliases: []string{"node"},
		Short:   "Give kOps' workers Keelson's nodeup, while their pods run",
		Example: `  keelson adopt nodes --name prod.example.com
  keelson adopt nodes i-0123abcd --name prod.example.com --yes
  keelson adopt nodes --instance-group nodes-us-east-2a --name prod.example.com --yes`,
		Args: cobra.ArbitraryArgs,
	}
	var opts adoptOptions
	opts.addFlags(cmd)
	groups := cmd.Flags().StringSlice("instance-group", nil, "convert the workers of these groups")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		adoption, err := a.openAdoption(cmd.Context(), nil, opts)
		if err != nil {
			return err
		}
		workers, err := adoption.Workers(cmd.Context(), args, *groups)
		switch {
		case err != nil:
			return err
		case len(workers) == 0:
			fmt.Fprintln(a.Stderr, "None of these workers is kOps'.")
			return nil
		case opts.yes:
			if err := adoption.Convert(cmd.Context(), workers); err != nil {
				return err
			}
			return a.showAdoption(cmd.Context(), adoption, formatTable)
		}
		for _, m := range workers {
			fmt.Fprintf(a.Stdout, "convert %s of %s\n", m.Node, m.Group)
		}
		return a.onlyPlanned(false)
	}
	return cmd
}

func newAdoptAddon(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "addon ADDON",
		Short: "Take over one of kOps' addons, after a dry run",
		Example: `  keelson adopt addon coredns --name prod.example.com
  keelson adopt addon coredns --name prod.example.com --yes`,
		Args: cobra.ExactArgs(1),
	}
	var opts adoptOptions
	opts.addFlags(cmd)
	output := outputFlag(cmd, formatTable)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		adoption, err := a.openAdoption(cmd.Context(), nil, opts)
		if err != nil {
			return err
		}
		plan, err := adoption.PlanAddon(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		err = show(a.Stdout, *output, plan, func(w io.Writer) {
			for _, change := range plan.Changes {
				fmt.Fprintln(w, strings.TrimSpace(change.Action+" "+change.Object+"\n"+change.Diff))
			}
		})
		switch {
		case err != nil:
			return err
		case plan.Refusal != "":
			return fmt.Errorf("the dry run failed, so nothing was changed: %s\nChange the addon's values in the spec, or leave it unmanaged", plan.Refusal)
		case !opts.yes:
			return a.onlyPlanned(false)
		}
		return adoption.TakeAddon(cmd.Context(), plan)
	}
	return cmd
}
