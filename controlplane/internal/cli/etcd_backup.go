package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/etcd"
	"github.com/keelson/keelson/internal/state"
)

func newEtcdBackup(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "backup [CLUSTER]",
		Short:   "Back up etcd to the state store now",
		Example: "  keelson etcd backup --name demo.k8s.local",
	}
	cmd.Flags().BoolP("yes", "y", false, "not needed: a backup changes nothing")
	return onEtcd(a, cmd, func(c *access.Cluster, clusters []state.EtcdCluster, output format) error {
		taken := []state.Backup{}
		var failed error
		for _, e := range clusters {
			if b, err := etcd.Backup(cmd.Context(), c, e.Name, "requested by "+access.Author()); err != nil {
				failed = errors.Join(failed, err)
			} else {
				taken = append(taken, b)
			}
		}
		return errors.Join(failed, show(a.Stdout, output, taken, func(w io.Writer) { backupTable(w, taken) }))
	})
}

func newEtcdBackups(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backups [CLUSTER]",
		Short: "List etcd's backups, also those of a deleted cluster",
		Example: `  keelson etcd backups --name demo.k8s.local
  keelson etcd backups --name demo.k8s.local --all`,
		Args: cobra.MaximumNArgs(1),
	}
	output, only := outputFlag(cmd, formatTable), etcdFlag(cmd)
	all := cmd.Flags().Bool("all", false, "include earlier clusters of the same name")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		etcds := []string{"main", "events"}
		if *only != "" {
			if !slices.Contains(etcds, *only) {
				return fmt.Errorf("--etcd %s: use main or events", *only)
			}
			etcds = []string{*only}
		}
		sources, err := a.backupSources(cmd.Context(), args, *all)
		if err != nil {
			return err
		}
		backups := []state.Backup{}
		for _, source := range sources {
			found, err := source.Backups(cmd.Context(), etcds...)
			if err != nil {
				return err
			}
			backups = append(backups, found...)
		}
		if len(backups) == 0 {
			fmt.Fprintln(a.Stderr, "There are no backups.")
		}
		return show(a.Stdout, *output, backups, func(w io.Writer) { backupTable(w, backups) })
	}
	return cmd
}

// backupSources returns the named cluster, or every cluster that has had the name if it is deleted or all are wanted.
func (a *app) backupSources(ctx context.Context, args []string, all bool) ([]etcd.Source, error) {
	c, openErr := a.open(ctx, args)
	if openErr != nil && !errors.Is(openErr, access.ErrNoCluster) {
		return nil, openErr
	}
	if openErr == nil && !all {
		return []etcd.Source{etcd.Own(c)}, nil
	}
	name, nameErr := a.clusterName(args)
	root, _, err := a.openStore(ctx)
	if err := errors.Join(nameErr, err); err != nil {
		return nil, err
	}
	sources, err := etcd.Sources(ctx, root, name)
	if err == nil && len(sources) == 0 {
		err = openErr
	}
	return sources, err
}

func backupTable(w io.Writer, backups []state.Backup) {
	if len(backups) > 0 {
		row(w, "BACKUP", "ETCD", "UID", "TAKEN", "REVISION", "SIZE", "REASON")
	}
	for _, b := range backups {
		row(w, b.ID.String(), b.Etcd, b.UID, ago(b.ID.Time), strconv.FormatInt(b.Revision, 10), mebibytes(b.Size), b.Reason)
	}
}

func newEtcdRestore(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore [CLUSTER] [BACKUP]",
		Short: "Return etcd to a backup",
		Long: `Return etcd to a backup: the newest, unless one is named. All that was written since is lost to the cluster,
though the present data stays on the volumes. It needs neither the Kubernetes API nor a quorum.
If it is interrupted, run it again.`,
		Example: `  keelson etcd restore --name demo.k8s.local --yes
  keelson etcd restore --name demo.k8s.local 20260102T150405.000Z-g1 --yes
  keelson etcd restore --name new.k8s.local --from deleted.k8s.local --yes`,
		Args: cobra.MaximumNArgs(2),
	}
	var req etcd.Request
	output, only, flags := outputFlag(cmd, formatTable), etcdFlag(cmd), cmd.Flags()
	yes := flags.BoolP("yes", "y", false, "restore; without it, only verify the backups")
	timeout := flags.Duration("timeout", 30*time.Minute, "stop following the restore after this long")
	flags.StringVar(&req.From, "from", "", "take the backups of another cluster in the store: NAME, NAME/UID, or the UID of an earlier one of this name")
	flags.BoolVar(&req.Restart, "restart", false, "begin anew, and not where an interrupted restore left off")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req.Etcd = *only
		// The last argument is a backup if it reads as one, or if the cluster is named apart from it.
		if n := len(args); n > 0 {
			if id, err := state.ParseBackupID(args[n-1]); err == nil {
				req.Backup, args = &id, args[:n-1]
			} else if n == 2 || a.nameFlag != "" && a.nameFlag != args[0] {
				return err
			}
		}
		c, err := a.open(cmd.Context(), args)
		if err != nil {
			return err
		}
		restore := func(ctx context.Context) error { return a.restoreEtcd(ctx, c, req, *yes, *output) }
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		if !*yes {
			return restore(ctx)
		}
		return c.Locked(ctx, "etcd restore", restore)
	}
	return cmd
}

func (a *app) restoreEtcd(ctx context.Context, c *access.Cluster, req etcd.Request, yes bool, output format) error {
	plan, err := etcd.PlanRestore(ctx, c, req)
	if err != nil {
		return err
	}
	if plan.Resumed {
		fmt.Fprintln(a.Stderr, "This restore was begun earlier, and goes on. --restart begins a new one.")
	}
	err = show(a.Stdout, output, plan, func(w io.Writer) {
		row(w, "ETCD", "BACKUP", "TAKEN", "GENERATION", "MEMBERS")
		for _, part := range plan.Parts {
			backup, taken := "none: it starts empty", ""
			if part.Backup != nil {
				backup, taken = part.Backup.ID.String(), ago(part.Backup.ID.Time)
			}
			row(w, part.Etcd, backup, taken, strconv.Itoa(part.Generation), strings.Join(part.Members, ","))
		}
	})
	if err != nil {
		return err
	}
	if !yes {
		fmt.Fprintln(a.Stderr, "Nothing was changed. Add --yes to restore, and lose what was written since.")
		return nil
	}
	if err := plan.Apply(ctx, c); err != nil {
		return err
	}
	fmt.Fprintf(a.Stderr, "Restored etcd of cluster %s.\n", c.Record.Name)
	return nil
}
