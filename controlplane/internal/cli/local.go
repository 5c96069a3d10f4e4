package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/internal/cloud/local/api"
	"github.com/keelson/keelson/internal/cloud/local/daemon"
	"github.com/keelson/keelson/internal/cloud/local/infra"
)

// newToolboxLocal holds the verbs that act on a local cluster as its cloud, or an accident, would.
func newToolboxLocal(a *app) *cobra.Command {
	return verb("local", "Act on the machines of a local cluster, at once and without --yes",
		newLocalExec(a),
		localAction(a, "kill", api.Kill, "Cut a machine's power; it stays off", "is powered off"),
		localAction(a, "start", api.Start, "Power a machine on, with its disks and identity", "is running"),
		localAction(a, "terminate", api.Terminate, "Destroy a machine; its group replaces it", "is terminated"),
		localAction(a, "partition", api.Partition, "Cut a machine off from the other machines and the balancer", "is partitioned"),
		localAction(a, "heal", api.Heal, "End a machine's partition", "is connected"),
		localAction(a, "notice", api.Warn, "Tell a machine that it is about to be interrupted", "has an interruption notice"),
		newLocalConsole(a),
		newLocalLoadImage(a),
		newLocalFault(a),
		newLocalVolumes(a),
		newLocalWipeVolume(a),
		&cobra.Command{
			Use:     "serve DIR",
			Short:   "Run a local cluster's background process",
			Example: "  keelson toolbox local serve /var/lib/keelson-local/0123456789abcdef",
			Hidden:  true,
			Args:    cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				return daemon.Serve(cmd.Context(), args[0], a.Stores.Open)
			},
		},
	)
}

// callLocal makes one call to the cloud of the named cluster, which must be a local one.
func callLocal[In, Out any](ctx context.Context, a *app, call api.Call[In, Out], in In) (out Out, err error) {
	c, err := a.open(ctx, nil)
	if err != nil {
		return out, err
	}
	revision, err := c.Published(ctx)
	if err != nil {
		return out, err
	}
	provider := revision.Cluster.Spec.CloudProvider
	if _, ok := a.Providers[provider].(*infra.Provider); !ok {
		return out, fmt.Errorf("cluster %s is on %s, and `toolbox local` is for local clusters", c.Record.Name, provider)
	}
	connected, err := c.Infra(ctx)
	if err != nil {
		return out, err
	}
	return infra.Call(ctx, connected.(*infra.Cluster), call, in)
}

func localAction(a *app, name string, call api.Call[string, api.None], short, outcome string) *cobra.Command {
	return &cobra.Command{
		Use:     name + " ID",
		Short:   short,
		Example: "  keelson toolbox local " + name + " i-0123abcd --name demo.k8s.local",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := callLocal(cmd.Context(), a, call, args[0]); err != nil {
				return err
			}
			fmt.Fprintf(a.Stdout, "Machine %s %s.\n", args[0], outcome)
			return nil
		},
	}
}
