// Package cli is nodeup's command line.
package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/release/buildinfo"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// App is the command line with its inputs and outputs.
type App struct {
	Host *host.Host
	// Metadata returns the metadata service of the cloud that a boot file names.
	Metadata func(ctx context.Context, boot nodeconfig.Boot) (cloud.Metadata, error)
	In       io.Reader
	Out, Err io.Writer
}

// Run runs one command and returns its exit code.
func (a *App) Run(ctx context.Context, args []string) int {
	root := &cobra.Command{
		Use:     "nodeup",
		Short:   "Keep this machine as its Keelson cluster declares it",
		Version: buildinfo.Version(), SilenceUsage: true, SilenceErrors: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(a.status(), a.plan(), a.pause(), a.resume(), a.render(), a.dump(), a.podLogs(), a.restart(), a.install(), a.run(), a.recover(), a.balance(), a.bake(), a.serveEnrolment())
	root.SetArgs(args)
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	if err := root.ExecuteContext(ctx); err != nil {
		_, _ = fmt.Fprintln(a.Err, "nodeup:", err)
		return 1
	}
	return 0
}

// logger leaves out the time, which the journal adds.
func (a *App) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(a.Err, &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey && os.Getenv("JOURNAL_STREAM") != "" {
			return slog.Attr{}
		}
		return attr
	}}))
}

// format is the value of -o.
type format string

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "table|json" }

func (f *format) Set(value string) error {
	if value != "table" && value != "json" {
		return fmt.Errorf("want table or json, not %q", value)
	}
	*f = format(value)
	return nil
}

// reporting gives a command -o, and has it print what get returns.
func reporting[T any](cmd *cobra.Command, get func(*cobra.Command, []string) (T, error), table func(io.Writer, T)) *cobra.Command {
	output := format("table")
	cmd.Flags().VarP(&output, "output", "o", "output format")
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		value, err := get(cmd, args)
		if err != nil {
			return err
		}
		if output == "table" {
			table(cmd.OutOrStdout(), value)
			return nil
		}
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	return cmd
}

func printf(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }
