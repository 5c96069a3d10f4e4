// Package cli is keelson's command line, with a file per verb.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/audit"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/sshclient"
	"github.com/keelson/keelson/internal/stored/store"
)

// Config is what the main chooses: the store backends, the clouds and the streams.
type Config struct {
	Stores    store.Backends
	Providers cloud.Providers
	// StorePolicies has, by the scheme of their URLs, the stores that can hold someone to a part of their keys.
	StorePolicies map[string]StorePolicy
	// Toolbox returns the commands that clouds add under `toolbox`.
	Toolbox func(Shell) []*cobra.Command
	Stdin   io.Reader
	Stdout  io.Writer
	Stderr  io.Writer
	// Patience is how long a command may be silent before it says on Stderr what it waits for. With zero it never does.
	Patience time.Duration
}

// app is what every command shares.
type app struct {
	Config
	// console holds the streams as the main gave them, for a program that takes over the terminal under live.Hold.
	console      live.Streams
	stopWatching func()

	stateFlag string
	nameFlag  string
	ssh       sshclient.Options
	queue     *access.Queue
	// revisionFlag, unless it is zero, has `get` show that revision's spec.
	revisionFlag int
	// result and problems go into the one document that a command with an outcome prints.
	result   ended
	problems []document.Problem
	// recorder is set for a command that goes into the history.
	recorder *audit.Recorder
}

// exitCode ends a command that has already said all there is to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Run runs one command line and returns its exit code.
func Run(ctx context.Context, args []string, config Config) int {
	a := &app{Config: config, console: live.Streams{Stdin: config.Stdin, Stdout: config.Stdout, Stderr: config.Stderr}, stopWatching: func() {}}
	root := newRoot(a)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	a.endHistory(ctx, err)
	a.stopWatching()
	if printErr := a.printOutcome(cmd, err); printErr != nil && err == nil {
		err = printErr
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	if err != nil {
		fmt.Fprintln(config.Stderr, "Error:", err)
		return 1
	}
	return 0
}

func newRoot(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "keelson",
		Short: "Build and run Kubernetes clusters on plain machines",
		Example: `  keelson create cluster demo.k8s.local --cloud local --node-count 2 --yes
  keelson validate cluster demo.k8s.local --wait 5m`,
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRun: func(cmd *cobra.Command, args []string) {
			a.watchSilence(cmd)
			a.beginHistory(cmd, args)
		},
	}
	setStreams(root, a.console)
	root.PersistentFlags().StringVar(&a.stateFlag, "state", "",
		"state store: a directory, s3://BUCKET or gs://BUCKET (else KEELSON_STATE_STORE, KOPS_STATE_STORE, or a directory under your data home)")
	root.PersistentFlags().StringVar(&a.nameFlag, "name", "", "cluster name (else KEELSON_CLUSTER_NAME or KOPS_CLUSTER_NAME)")
	root.AddCommand(commands(a)...)
	addSSHFlags(a, root)
	addLockFlag(a, root)
	addCompletion(a, root)
	addRefusals(root)
	addUsage(root)
	return root
}

// addUsage makes each command that gets too few or too many arguments show which it takes.
func addUsage(cmd *cobra.Command) {
	if check := cmd.Args; check != nil && !cmd.HasSubCommands() {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if err := check(cmd, args); err != nil {
				return fmt.Errorf("%w\nUsage: %s", err, cmd.UseLine())
			}
			return nil
		}
	}
	for _, child := range cmd.Commands() {
		addUsage(child)
	}
}

// verb returns a command that only holds others. Its examples are their first ones.
func verb(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, Example: children[0].Example}
	// Without a Run, cobra would answer a misspelt subcommand with help and success.
	cmd.RunE = needsSubcommand
	cmd.AddCommand(children...)
	return cmd
}

// needsSubcommand fails, with the help. A script that lacks a word must not look as if it had done its work.
func needsSubcommand(cmd *cobra.Command, _ []string) error {
	fmt.Fprintln(cmd.ErrOrStderr(), cmd.UsageString())
	return fmt.Errorf("`%s` needs one of the commands above", cmd.CommandPath())
}
