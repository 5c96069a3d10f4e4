package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/login"
	"github.com/keelson/keelson/internal/protocol/sshclient"
)

// shellScript finds Keelson's programs also where sudo leaves their directory out of the PATH.
const shellScript = `export PATH=/usr/local/sbin:/usr/local/bin:$PATH
test $# = 0 || exec "$@"
cd; exec "$(command -v bash || echo sh)" -l`

func newToolboxShell(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shell ID [-- COMMAND [ARGUMENT...]]",
		Short: "Open a root shell on a machine, or run a command there",
		Long: "Open a root shell on a machine, or run a command there, whose exit code becomes this command's. ID may also be a node's name.\n" +
			"It uses SSH, through a bastion if the cluster has one, and needs no control plane. A local cluster needs no SSH key.",
		Example: `  keelson toolbox shell i-0123abcd --name demo.k8s.local --accept-new-host-keys
  keelson toolbox shell i-0123abcd --name demo.k8s.local -- etcdctl endpoint status`,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash != 1 && (dash != -1 || len(args) != 1) {
				return errors.New("name one machine, and put a command after --")
			}
			return nil
		},
	}
	a.sshUserFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := a.open(cmd.Context(), nil)
		if err != nil {
			return err
		}
		way, m, err := a.findMachine(cmd.Context(), c, args[0])
		if err != nil {
			return err
		}
		defer live.Hold(cmd.Context())()
		err = way.Run(cmd.Context(), m, sshclient.Command{
			Args:  append([]string{"sh", "-c", shellScript, "sh"}, args[1:]...),
			Stdin: a.console.Stdin, Stdout: a.console.Stdout, Stderr: a.console.Stderr, Terminal: login.Terminal(a.console.Stdin, a.console.Stdout),
		})
		if exit, ok := errors.AsType[*sshclient.ExitError](err); ok {
			return exitCode(exit.Code)
		}
		return err
	}
	return cmd
}
