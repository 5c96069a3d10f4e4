package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/cluster"
	"github.com/keelson/keelson/controlplane/internal/document"
	"github.com/keelson/keelson/controlplane/internal/roll"
	"github.com/keelson/keelson/controlplane/internal/update"
	"github.com/keelson/keelson/internal/state"
)

func newRollback(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback [CLUSTER]",
		Short: "Return the cluster and its spec to an earlier revision",
		Long: "Publish an earlier revision's content again, store its spec, and roll the machines to it.\n" +
			"Keys and certificates stay as they are. An API server's or etcd's minor version cannot go back.",
		Example: `  keelson rollback --name demo.k8s.local
  keelson rollback --name demo.k8s.local --to 3 --yes`,
		Args: cobra.MaximumNArgs(1),
	}
	opts := updateOptions{roll: newRollOptions(cmd)}
	opts.addFlags(cmd)
	_ = cmd.Flags().MarkHidden("ignore-unsupported") // the revision is compiled already
	number := cmd.Flags().Int("to", 0, "the revision (default: the one before the current one)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := a.open(cmd.Context(), args)
		if err != nil {
			return err
		}
		result := updateResult{Unsupported: []document.Problem{}}
		return a.publish(cmd.Context(), c, result, opts, func(ctx context.Context) (*update.Update, error) {
			to, err := earlierRevision(ctx, c, *number)
			if err != nil {
				return nil, err
			}
			u, err := update.Revert(ctx, c, to)
			if err != nil {
				return nil, fmt.Errorf("revision %d cannot be returned to: %w", to.Number, err)
			}
			fmt.Fprintf(a.Stderr, "Returning to revision %d.\n", to.Number)
			if opts.yes {
				err = a.restoreSpec(ctx, args, to)
			}
			return u, err
		})
	}
	return cmd
}

func earlierRevision(ctx context.Context, c *access.Cluster, number int) (*state.Revision, error) {
	published, err := c.Published(ctx)
	if err != nil {
		return nil, err
	}
	if number == 0 {
		if number = published.Previous; number == 0 {
			return nil, errors.New("the cluster has had only one revision")
		}
		// Repeating a rollback that was cut short finishes it.
		if published.Restores != 0 {
			plan, err := roll.Preview(ctx, c, nil, roll.Options{CloudOnly: true})
			if err != nil {
				return nil, err
			}
			if !plan.Settled() {
				number = published.Restores
			}
		}
	}
	stored, err := update.Revisions(ctx, c)
	if err == nil && (number > published.Number || !slices.Contains(stored, number)) {
		err = fmt.Errorf("there is no revision %d; `keelson get revisions` lists them", number)
	}
	if err != nil {
		return nil, err
	}
	return c.Revision(ctx, number)
}

func (a *app) restoreSpec(ctx context.Context, args []string, to *state.Revision) error {
	stored, err := a.openSpec(ctx, args)
	if err != nil {
		return err
	}
	docs, err := cluster.Stored(stored.Name, to.Documents)
	if err == nil {
		err = stored.Save(ctx, docs)
	}
	return err
}
