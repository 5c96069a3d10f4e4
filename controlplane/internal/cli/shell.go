package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/sshclient"
	"github.com/keelson/keelson/internal/stored/store"
)

// Shell lets the commands that a cloud brings behave like keelson's own.
type Shell struct{ a *app }

// Verb returns a command that only holds others.
func (Shell) Verb(name, short string, children ...*cobra.Command) *cobra.Command {
	return verb(name, short, children...)
}

// Connect opens the cloud of the cluster that the command line names, which must be on the cloud of this name.
func (s Shell) Connect(ctx context.Context, cloudName string) (cloud.Infra, error) {
	c, err := s.a.open(ctx, nil)
	if err != nil {
		return nil, err
	}
	return connectTo(ctx, c, cloudName)
}

// Change is Connect for a command that changes the cluster: it runs f under the lock.
func (s Shell) Change(ctx context.Context, cloudName, purpose string, f func(context.Context, cloud.Infra) error) error {
	c, err := s.a.open(ctx, nil)
	if err != nil {
		return err
	}
	return c.Locked(ctx, purpose, func(ctx context.Context) error {
		infra, err := connectTo(ctx, c, cloudName)
		if err != nil {
			return err
		}
		return f(ctx, access.Own(infra))
	})
}

// ClusterName returns the name that the command line or the environment gives.
func (s Shell) ClusterName() (string, error) { return s.a.clusterName(nil) }

// SSH adds the flags for SSH to a command. The function that it returns reads them.
func (s Shell) SSH(cmd *cobra.Command) func() *sshclient.Dialer {
	s.a.sshFlags(cmd)
	return func() *sshclient.Dialer { return sshclient.NewDialer(s.a.ssh) }
}

func connectTo(ctx context.Context, c *access.Cluster, cloudName string) (cloud.Infra, error) {
	revision, err := c.Published(ctx)
	if err != nil {
		return nil, err
	}
	if actual := revision.Cluster.Spec.CloudProvider; actual != cloudName {
		return nil, fmt.Errorf("cluster %s is on %s, and `toolbox %s` is for %[3]s clusters", c.Record.Name, actual, cloudName)
	}
	return c.Connect(ctx, revision.Cluster)
}

// OpenStore opens a state store by its URL.
func (s Shell) OpenStore(ctx context.Context, url string) (store.Store, error) {
	return s.a.Stores.Open(ctx, url)
}

// Output adds -o to a command. The function that it returns prints a result as YAML or JSON, or else the rows of its table.
func (s Shell) Output(cmd *cobra.Command) func(result any, rows [][]string) error {
	output := outputFlag(cmd, formatTable)
	return func(result any, rows [][]string) error {
		return show(s.a.Stdout, *output, result, func(w io.Writer) {
			for _, cells := range rows {
				row(w, cells...)
			}
		})
	}
}

// HandOver gives a command the real standard streams, to pass to another program. keelson adds no line of progress from then on.
func (s Shell) HandOver(cmd *cobra.Command) {
	live.Hold(cmd.Context())
	setStreams(cmd.Root(), s.a.console)
}

// Exit returns the error that ends a command with an exit code, and with no message.
func (Shell) Exit(code int) error { return exitCode(code) }
