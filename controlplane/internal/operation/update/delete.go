package update

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/versioned"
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
	// Force goes on although the store is damaged. Backups are still not kept without their keys.
	Force bool
}

// Remains is what a deletion left in the cloud.
type Remains struct {
	// Kept is what the cloud still lists, each with its reason.
	Kept []cloud.Owned
	// NotAsked is why the cloud was not listed, for a cluster of which the store held only the spec.
	NotAsked error
}

// notAsked is the error of listing the cloud for a cluster of which the store shows nothing there.
type notAsked struct{ error }

// Deletable fails if deleting the cluster would have to go by a damaged store, or keep backups without their keys.
func Deletable(ctx context.Context, c *access.Cluster, opts DeleteOptions) error {
	if err := c.Env.Ours(c.Record); err != nil || c.Record.Deleting {
		return err
	}
	health, err := c.Health(ctx)
	switch {
	case err != nil:
		return err
	case health.Record == nil || health.Record.UID != c.Record.UID:
		return fmt.Errorf("cluster %s was deleted meanwhile", c.Record.Name)
	case cmp.Or(c.Damage, health.Err()) != nil && !opts.Force:
		return fmt.Errorf("cluster %s: %w, or if that cannot help, add --force", c.Record.Name, cmp.Or(c.Damage, health.Err()))
	case opts.Backups:
		return nil
	}
	live, err := c.State.KeysToSeal(ctx, c.Record.UID)
	// If the secrets agree with their copy and still have a fault, both lack a key.
	if fault := health.Fault(state.SecretsKey); live != nil && fault != nil && health.Objects[state.SecretsKey].Check() == nil {
		err = fault
	}
	if err != nil {
		return fmt.Errorf("%w; to delete the cluster without its backups, add --delete-backups", err)
	}
	return nil
}

// lastInfra opens the cloud by the published revision, else by the newest that can be read, else by the spec.
func lastInfra(ctx context.Context, c *access.Cluster) (cloud.Infra, error) {
	published, err := c.Published(ctx)
	if err == nil {
		return c.Connect(ctx, published.Cluster)
	}
	if !errors.Is(err, access.ErrNotPublished) && !errors.As(err, new(*state.Fault)) && !c.Record.Deleting {
		return nil, err
	}
	numbers, err := Revisions(ctx, c)
	if err != nil {
		return nil, err
	}
	for _, number := range slices.Backward(numbers) {
		if revision, err := c.Revision(ctx, number); err == nil {
			return c.Connect(ctx, revision.Cluster)
		}
	}
	set, found := cluster.Read(c.Record.Name, c.Record.Documents, cluster.Options{Providers: c.Env.Providers})
	if err := found.Err(); err != nil {
		return nil, err
	}
	return c.Connect(ctx, set.Cluster)
}

// onlySpec reports whether the store shows that the cluster has nothing in a cloud: an update stores a revision first.
func onlySpec(ctx context.Context, c *access.Cluster) bool {
	numbers, err := Revisions(ctx, c)
	booted, bootedErr := c.Booted(ctx)
	return c.Record.Deleting || err == nil && bootedErr == nil && len(numbers) == 0 && !booted && !c.Record.EtcdPermitted && c.Damage == nil
}

// Inventory lists what the cluster owns in the cloud. What deletion leaves has a reason in Keep.
func Inventory(ctx context.Context, c *access.Cluster, opts DeleteOptions) ([]cloud.Owned, error) {
	owned, err := inventory(ctx, c, opts)
	if errors.As(err, new(notAsked)) {
		return nil, nil
	}
	return owned, err
}

func inventory(ctx context.Context, c *access.Cluster, opts DeleteOptions) (owned []cloud.Owned, _ error) {
	if opts.Unregister {
		return nil, nil
	}
	infra, err := lastInfra(ctx, c)
	if err == nil {
		owned, err = infra.Owned(ctx)
	}
	if err != nil && onlySpec(ctx, c) {
		return nil, notAsked{err}
	}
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
func Delete(ctx context.Context, c *access.Cluster, opts DeleteOptions) (left Remains, _ error) {
	err := c.LockedUnchecked(ctx, "delete cluster", func(ctx context.Context) (err error) {
		if err := Deletable(ctx, c, opts); err != nil {
			return err
		}
		c.LeaveReplicas() // Under --unregister they go on serving the machines.
		if left, err = emptyCloud(ctx, c, opts); err != nil {
			return err
		}
		return emptyStore(ctx, c, opts)
	})
	if err != nil {
		return left, err
	}
	return left, c.State.Store.Delete(ctx, state.LockKey)
}

// emptyCloud returns once a listing shows nothing that is to be removed.
func emptyCloud(ctx context.Context, c *access.Cluster, opts DeleteOptions) (Remains, error) {
	for round := 1; ; round++ {
		all, err := inventory(ctx, c, opts)
		if unlisted, ok := errors.AsType[notAsked](err); ok && round == 1 {
			return Remains{NotAsked: unlisted.error}, nil
		}
		if err != nil {
			return Remains{}, err
		}
		owned := slices.DeleteFunc(slices.Clone(all), func(o cloud.Owned) bool { return o.Keep != "" })
		if len(owned) == 0 {
			return Remains{Kept: all}, nil
		}
		if round > deleteRounds {
			return Remains{}, fmt.Errorf("%s and %d more are still there after %d rounds of removal", owned[0].ID, len(owned)-1, deleteRounds)
		}
		// What cannot be removed holds back only what it uses.
		if _, err := runWith(ctx, cloud.Removals(owned), engine.Options{}, c.Env.Progress); err != nil {
			return Remains{}, err
		}
	}
}

func emptyStore(ctx context.Context, c *access.Cluster, opts DeleteOptions) error {
	if !opts.Backups {
		if err := c.State.SealBackups(ctx, c.Record.UID); err != nil {
			return err
		}
	}
	if !c.Record.Deleting {
		if err := MarkDeleting(ctx, c); err != nil {
			return err
		}
	}
	entries, err := c.State.Store.List(ctx, "")
	if err != nil {
		return err
	}
	// Snapshots go before the keys that read them.
	ours := state.BackupsPrefix + c.Record.UID + "/"
	var snapshots, rest []string
	for _, e := range entries {
		switch {
		case e.Key == state.RecordKey || e.Key == state.CopiesPrefix+state.RecordKey || e.Key == state.LockKey:
		case strings.HasPrefix(e.Key, state.BackupsPrefix) && (!opts.Backups || !strings.HasPrefix(e.Key, ours)):
		case strings.HasPrefix(e.Key, ours) && e.Key != c.State.SealedKeys(c.Record.UID).Key:
			snapshots = append(snapshots, e.Key)
		default:
			rest = append(rest, e.Key)
		}
	}
	for _, key := range append(snapshots, rest...) {
		if err := c.State.Store.Delete(ctx, key); err != nil {
			return err
		}
	}
	return c.State.Record().Purge(ctx)
}

// MarkDeleting records that the objects which go missing from now on are meant to. It also replaces a damaged record.
func MarkDeleting(ctx context.Context, c *access.Cluster) error {
	stored, err := state.Load(ctx, state.Open(c.Env.Store, c.Record.Name).Store, state.RecordKey)
	if err != nil {
		return err
	}
	record := *c.Record
	record.Deleting = true
	data, err := json.Marshal(record)
	if err == nil {
		data, err = versioned.WithStamp(data, stored.NextStamp())
	}
	if err == nil {
		_, err = stored.Replace(ctx, data)
	}
	return err
}
