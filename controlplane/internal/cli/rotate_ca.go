package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/operation/rotate"
	"github.com/keelson/keelson/controlplane/internal/operation/update"
	"github.com/keelson/keelson/internal/protocol/pki"
)

func newRotateCA(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ca [CLUSTER]",
		Short: "Replace every CA and the service-account key, in place",
		Long: `Replace every CA and the service-account key, in place: trust the new keys, issue from them, then distrust the old.
No stage begins while a machine lags, and the last waits until no pod can hold an old token, which takes
about an hour unless the pods are restarted. If the command stops, run it again to continue.`,
		Example: `  keelson rotate ca demo.k8s.local
  keelson rotate ca demo.k8s.local --yes --restart-pods
  keelson rotate ca demo.k8s.local --yes --timeout 90m`,
		Args: cobra.MaximumNArgs(1),
	}
	var r rotate.Rotation
	output, flags := outputFlag(cmd, formatTable), cmd.Flags()
	yes := flags.BoolP("yes", "y", false, "rotate; without it, only show what is left to do and what is in the way")
	flags.BoolVar(&r.RestartPods, "restart-pods", false, "evict the pods that may hold old tokens, if a controller will replace them")
	flags.DurationVar(&r.Timeout, "timeout", 20*time.Minute, "how long each stage may take")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		ctx := cmd.Context()
		if r.Cluster, err = a.open(ctx, args); err != nil {
			return err
		}
		if err := r.Cluster.Sound(ctx); err != nil {
			return err
		}
		if r.Cluster.Record.Inheritance().Stage != "" {
			return fmt.Errorf("kOps' workers and controllers would not learn the new keys: first run `keelson adopt cluster %s --finish`", r.Cluster.Record.Name)
		}
		if r.Cloud, err = r.Cluster.Infra(ctx); err != nil {
			return err
		}
		if err := update.IssuerSettled(ctx, r.Cluster); err != nil {
			return err
		}
		if !*yes {
			return a.previewRotation(ctx, &r, *output)
		}
		if err := r.Cluster.Locked(ctx, "rotate ca", r.Run); err != nil {
			return err
		}
		fmt.Fprintf(a.Stderr, "The keys are rotated. For a new credential, run: keelson export kubeconfig %s --admin\n", r.Cluster.Record.Name)
		return nil
	}
	return cmd
}

func (a *app) previewRotation(ctx context.Context, r *rotate.Rotation, output format) error {
	status, err := r.Preview(ctx)
	if err != nil {
		return err
	}
	defer fmt.Fprintln(a.Stderr, "Nothing was changed. Add --yes to rotate.")
	return show(a.Stdout, output, status, func(w io.Writer) {
		for _, stage := range []pki.Stage{pki.Trusting, pki.Issuing, pki.Distrusting} {
			if stage == status.Stage {
				fmt.Fprintln(w, rotate.Describe(stage), "(in progress)")
			} else {
				fmt.Fprintln(w, rotate.Describe(stage))
			}
		}
		if len(status.Obstacles) > 0 {
			fmt.Fprintln(w)
			row(w, "WAITING FOR", "REASON")
		}
		for _, o := range status.Obstacles {
			row(w, o.Name, o.Reason)
		}
	})
}
