package update

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/state"
)

// deleteRounds bounds how often the cloud is listed again. Controllers can make more until their machines are gone.
const deleteRounds = 5

// DeleteOptions say what goes with a cluster.
type DeleteOptions struct {
	// Unregister leaves the cloud as it is, and removes only the state.
	Unregister bool
	// Backups removes the cluster's etcd backups too.
	Backups bool
	// Volumes removes the volumes of the users' claims too.
	Volumes bool
}

// Inventory lists what the cluster owns in the cloud. What deletion leaves has a reason in Keep.
func Inventory(ctx context.Context, c *access.Cluster, opts DeleteOptions) ([]cloud.Owned, error) {
	if opts.Unregister {
		return nil, nil
	}
	infra, err := c.Infra(ctx)
	if errors.Is(err, access.ErrNotPublished) {
		return nil, nil // a revision is stored before anything is made
	}
	if err != nil {
		return nil, err
	}
	owned, err := infra.Owned(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the cluster's resources: %w", err)
	}
	for i, o := range owned {
		if opts.Volumes && o.UserData {
			owned[i].Keep = ""
		}
	}
	slices.SortFunc(owned, func(a, b cloud.Owned) int { return strings.Compare(string(a.ID), string(b.ID)) })
	return owned, nil
}

// Delete removes the cluster from the cloud and then from the store. The state stays until the cloud
// is clean, so a run that fails or is killed is finished by the next.
func Delete(ctx context.Context, c *access.Cluster, opts DeleteOptions) error {
	err := c.Locked(ctx, "delete cluster", func(ctx context.Context) error {
		if err := emptyCloud(ctx, c, opts); err != nil {
			return err
		}
		return emptyStore(ctx, c, opts)
	})
	if err != nil {
		return err
	}
	return c.State.Store.Delete(ctx, state.LockKey)
}

func emptyCloud(ctx context.Context, c *access.Cluster, opts DeleteOptions) error {
	for round := 1; ; round++ {
		owned, err := Inventory(ctx, c, opts)
		if err != nil {
			return err
		}
		if owned = slices.DeleteFunc(owned, func(o cloud.Owned) bool { return o.Keep != "" }); len(owned) == 0 {
			return nil
		}
		if round > deleteRounds {
			return fmt.Errorf("%s and %d more are still there after %d rounds of removal", owned[0].ID, len(owned)-1, deleteRounds)
		}
		if _, err := run(ctx, cloud.Removals(owned), false, c.Env.Progress); err != nil {
			return err
		}
	}
}

func emptyStore(ctx context.Context, c *access.Cluster, opts DeleteOptions) error {
	if !opts.Backups {
		if err := c.State.SealBackups(ctx, c.Record.UID); err != nil {
			return fmt.Errorf("keep the keys of the backups: %w", err)
		}
	}
	// Without its assignments, a half-deleted cluster is one that has nothing in the cloud.
	if err := c.State.Store.Delete(ctx, c.State.Assignments().Key); err != nil {
		return err
	}
	entries, err := c.State.Store.List(ctx, "")
	if err != nil {
		return err
	}
	for _, e := range entries {
		ours := strings.HasPrefix(e.Key, state.BackupsPrefix+c.Record.UID+"/")
		backup := strings.HasPrefix(e.Key, state.BackupsPrefix)
		if e.Key == state.RecordKey || e.Key == state.LockKey || backup && (!ours || !opts.Backups) {
			continue
		}
		if err := c.State.Store.Delete(ctx, e.Key); err != nil {
			return err
		}
	}
	return c.State.Store.Delete(ctx, state.RecordKey)
}
