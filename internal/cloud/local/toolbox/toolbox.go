// Package toolbox is `keelson toolbox local`.
package toolbox

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/local/api"
	"github.com/keelson/keelson/internal/cloud/local/daemon"
	"github.com/keelson/keelson/internal/cloud/local/infra"
	"github.com/keelson/keelson/internal/stored/store"
)

// Shell is what these commands need from keelson's command line.
type Shell interface {
	Verb(name, short string, children ...*cobra.Command) *cobra.Command
	Connect(ctx context.Context, cloudName string) (cloud.Infra, error)
	OpenStore(ctx context.Context, url string) (store.Store, error)
	Output(cmd *cobra.Command) func(result any, rows [][]string) error
	HandOver(cmd *cobra.Command)
	Exit(code int) error
}

// Command holds the verbs that act on a local cluster as its cloud, or an accident, would.
func Command(shell Shell) *cobra.Command {
	return shell.Verb("local", "Act on the machines of a local cluster, at once and without --yes",
		newExec(shell),
		action(shell, "kill", api.Kill, "Cut a machine's power; it stays off", "is powered off"),
		action(shell, "start", api.Start, "Power a machine on, with its disks and identity", "is running"),
		action(shell, "terminate", api.Terminate, "Destroy a machine; its group replaces it", "is terminated"),
		action(shell, "partition", api.Partition, "Cut a machine off from the other machines and the balancer", "is partitioned"),
		action(shell, "heal", api.Heal, "End a machine's partition", "is connected"),
		action(shell, "notice", api.Warn, "Tell a machine that it is about to be interrupted", "has an interruption notice"),
		newConsole(shell),
		newLoadImage(shell),
		newFault(shell),
		newVolumes(shell),
		newWipeVolume(shell),
		&cobra.Command{
			Use:     "serve DIR",
			Short:   "Run a local cluster's background process",
			Example: "  keelson toolbox local serve /var/lib/keelson-local/0123456789abcdef",
			Hidden:  true,
			Args:    cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				return daemon.Serve(cmd.Context(), args[0], shell.OpenStore)
			},
		},
	)
}

// callCloud makes one call to the cloud of the named cluster, which must be a local one.
func callCloud[In, Out any](ctx context.Context, shell Shell, call api.Call[In, Out], in In) (out Out, err error) {
	connected, err := shell.Connect(ctx, "local")
	if err != nil {
		return out, err
	}
	return infra.Call(ctx, connected.(*infra.Cluster), call, in)
}

func action(shell Shell, name string, call api.Call[string, api.None], short, outcome string) *cobra.Command {
	return &cobra.Command{
		Use:     name + " ID",
		Short:   short,
		Example: "  keelson toolbox local " + name + " i-0123abcd --name demo.k8s.local",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := callCloud(cmd.Context(), shell, call, args[0]); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Machine %s %s.\n", args[0], outcome)
			return nil
		},
	}
}
