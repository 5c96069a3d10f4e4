package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/keelson/keelson/controlplane/internal/diagnosis/diagnose"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/internal/wait"
)

// errorWidth keeps a row of the table readable. JSON and YAML have the whole error.
const errorWidth = 160

func newGetInstances(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "instances [CLUSTER | ID]",
		Aliases: []string{"instance"},
		Short:   "Show each machine's phase, revision, pending action, wish for a reboot and last error",
		Example: `  keelson get instances --name demo.k8s.local
  keelson get instances i-0123abcd --name demo.k8s.local
  keelson get instances --name demo.k8s.local --instance-group nodes --watch`,
		Args: cobra.MaximumNArgs(1),
	}
	output := outputFlag(cmd, formatTable)
	groups := cmd.Flags().StringSlice("instance-group", nil, "show only the machines of these groups")
	watch := cmd.Flags().BoolP("watch", "w", false, "keep showing changes: in place on a terminal, and elsewhere as they come")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, machine, err := a.openOrPart(cmd.Context(), args)
		if err != nil {
			return err
		}
		observer := &diagnose.Observer{Cluster: c, SkipPods: true}
		list := func() ([]diagnose.Instance, []string, error) {
			return observer.Instances(cmd.Context(), machine, *groups...)
		}
		instances, warnings, err := list()
		if err != nil {
			return err
		}
		if *watch {
			return a.watchInstances(cmd.Context(), list, *output, instances, warnings)
		}
		for _, warning := range warnings {
			fmt.Fprintln(a.Stderr, "Warning:", warning)
		}
		return showInstances(a.Stdout, *output, instances, time.Now())
	}
	return cmd
}

// showInstances leaves the ages out if now is zero.
func showInstances(w io.Writer, output format, instances []diagnose.Instance, now time.Time) error {
	return show(w, output, instances, func(w io.Writer) {
		row(w, "ID", "NODE", "GROUP", "ROLE", "STATE", "PHASE", "REVISION", "ADDRESS", "VERSION", "AGE", "PENDING", "REBOOT", "ERROR")
		for _, i := range instances {
			revision, pending, reboot, problem := "-", "-", "-", "-"
			age := "-"
			if !now.IsZero() && !i.Launched.IsZero() {
				age = duration.ShortHumanDuration(max(0, now.Sub(i.Launched)))
			}
			if i.RebootWanted != "" {
				reboot = "wanted (" + i.RebootWanted + ")"
			}
			if i.Revision != 0 {
				revision = strconv.Itoa(i.Revision)
			}
			if i.Pending != "" {
				pending = fmt.Sprintf("%s (%s)", i.Pending, i.Reason)
			}
			if i.Cause != "" {
				problem = fmt.Sprintf("%s: %s", i.Cause, diagnose.Shorten(i.Error, errorWidth))
			}
			row(w, i.ID, cmp.Or(i.Node, "-"), i.Group, string(i.Role), string(i.State), cmp.Or(string(i.Phase), "-"), revision,
				cmp.Or(i.Address, "-"), cmp.Or(i.Version, "-"), age, pending, reboot, problem)
		}
	})
}

// watchInstances redraws the table on a terminal. Elsewhere it prints the rows that change, or the whole list as JSON or YAML.
func (a *app) watchInstances(ctx context.Context, list func() ([]diagnose.Instance, []string, error), output format, instances []diagnose.Instance, warnings []string) error {
	defer live.Hold(ctx)()
	view, notes := live.New(a.Stdout), live.NewLog(a.Stderr)
	for shown := []diagnose.Instance(nil); ; {
		var text strings.Builder
		var now time.Time
		if view.Terminal() { // Elsewhere a row is printed again when it changes, and an age always does.
			now = time.Now()
		}
		if err := showInstances(&text, output, instances, now); err != nil {
			return err
		}
		lines := strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
		switch {
		case output == formatTable && view.Terminal():
			view.Show(append(lines, warnings...))
			warnings = nil
		case output == formatTable:
			view.Show(lines)
		case !reflect.DeepEqual(instances, shown):
			if shown = instances; output == formatYAML {
				fmt.Fprintln(a.Stdout, "---")
			}
			fmt.Fprint(a.Stdout, text.String())
		}
		notes.Show(warnings)
		if !wait.Sleep(ctx, diagnose.Pause(len(instances))) {
			return nil
		}
		next, nextWarnings, err := list()
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			warnings = []string{"Retrying: " + err.Error()}
		default:
			instances, warnings = next, nextWarnings
		}
	}
}
