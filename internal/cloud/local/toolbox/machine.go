package toolbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keelson/keelson/internal/cloud/local/api"
)

func newExec(shell Shell) *cobra.Command {
	return &cobra.Command{
		Use:   "exec ID -- COMMAND [ARGUMENT...]",
		Short: "Run a command in a machine, as root",
		Long:  "Run a command in a machine, as root. It gets this command's input, and its exit code becomes this command's.",
		Example: `  keelson toolbox local exec i-0123abcd --name demo.k8s.local -- journalctl -u nodeup
  keelson toolbox local exec i-0123abcd --name demo.k8s.local -- bash`,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); len(args) < 2 || dash != -1 && dash != 1 {
				return errors.New("name one machine and a command: exec ID -- COMMAND")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			shell.HandOver(cmd)
			in, _ := cmd.InOrStdin().(*os.File)
			out, _ := cmd.OutOrStdout().(*os.File)
			terminal := term.IsTerminal(int(in.Fd())) && term.IsTerminal(int(out.Fd()))
			line, err := callCloud(cmd.Context(), shell, api.Command, api.Exec{ID: args[0], Args: args[1:], Terminal: terminal})
			if err != nil {
				return err
			}
			child := exec.CommandContext(cmd.Context(), line[0], line[1:]...)
			child.Stdin, child.Stdout, child.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
			// runc passes this signal on; were runc killed, the command would run on.
			child.Cancel, child.WaitDelay = func() error { return child.Process.Signal(syscall.SIGTERM) }, 5*time.Second
			err = child.Run()
			if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
				return shell.Exit(exit.ExitCode())
			}
			return err
		},
	}
}

func newConsole(shell Shell) *cobra.Command {
	return &cobra.Command{
		Use:     "console ID",
		Short:   "Print a machine's console output, also for an hour after its termination",
		Example: "  keelson toolbox local console i-0123abcd --name demo.k8s.local",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			text, err := callCloud(cmd.Context(), shell, api.Console, args[0])
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
}

func newLoadImage(shell Shell) *cobra.Command {
	return &cobra.Command{
		Use:   "load-image FILE",
		Short: "Import a container image archive into every machine, and those launched later",
		Long:  "Import an archive from `docker save`, or an OCI archive, into every machine, and into those launched later.",
		Example: `  docker save --output app.tar example.com/app:1
  keelson toolbox local load-image app.tar --name demo.k8s.local`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// The daemon reads the file, and has another working directory and other streams.
			path, err := filepath.EvalSymlinks(args[0])
			if err == nil {
				path, err = filepath.Abs(path)
			}
			if err != nil {
				return fmt.Errorf("load %s: %w", args[0], err)
			}
			ids, err := callCloud(cmd.Context(), shell, api.LoadImage, path)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "Loaded %s into %s.\n", args[0], strings.Join(ids, ", "))
			}
			return err
		},
	}
}
