package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson/keelson/controlplane/internal/diagnose"
	"github.com/keelson/keelson/controlplane/internal/live"
)

func newValidateCluster(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [CLUSTER]",
		Short: "Check machines, nodes, etcd, backups, certificates, addons and drift, and name the cause of each failure",
		Example: `  keelson validate cluster demo.k8s.local
  keelson validate cluster demo.k8s.local --wait 10m`,
		Args: cobra.MaximumNArgs(1),
	}
	var opts diagnose.Options
	flags, output := cmd.Flags(), outputFlag(cmd, formatTable)
	flags.DurationVar(&opts.Wait, "wait", 0, "how long the cluster has to become valid; a fault that cannot heal ends the wait")
	flags.IntVar(&opts.Count, "count", 1, "how many times in a row it must be valid")
	flags.DurationVar(&opts.Interval, "interval", 0, "pause between looks (by default a second, and longer for a large cluster)")
	flags.IntVar(&opts.MaxUnready, "max-unready-nodes", 0, "how many workers may be unwell in a valid cluster")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if opts.Wait < 0 || opts.Count < 0 || opts.Interval < 0 || opts.MaxUnready < 0 {
			return errors.New("--wait, --count, --interval and --max-unready-nodes cannot be negative")
		}
		ctx := cmd.Context()
		c, err := a.open(ctx, args)
		if err != nil {
			return err
		}
		var kube kubernetes.Interface
		observer := &diagnose.Observer{Cluster: c, Kube: kube}
		result, err := diagnose.Validate(ctx, observer.Observe, opts, live.New(a.Stderr))
		if err != nil {
			return err
		}
		err = show(a.Stdout, *output, result, func(w io.Writer) { fmt.Fprintln(w, strings.Join(result.Lines(), "\n")) })
		if err == nil && !result.Valid() {
			return exitCode(1)
		}
		return err
	}
	return cmd
}
