package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/offsite"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/pkg/spec"
	"github.com/keelson/keelson/protokube/internal/bell"
)

// Opener opens a second store, with the machine's own credentials if it is given none.
type Opener func(ctx context.Context, url string, as *offsite.Credentials) (store.Store, error)

// Copier copies each new backup to the spec's second store, and prunes the copies as their backups are. Only the leader has one.
type Copier struct {
	State state.Cluster
	UID   string
	Open  Opener
	Log   *slog.Logger
	// Bell, which may be nil, spares an idle cluster the calls between backups.
	Bell *bell.Watch

	target target
	to     store.Store
	// copied is the newest copy, as it was at the time listed. rewrite says that its recipients or its users are out of date.
	copied  state.BackupID
	listed  time.Time
	rewrite bool
	// users is the version of the cluster's users at the last look, if there was one.
	users *store.Version
	// looked is when the last look began, unless that failed.
	looked time.Time
}

type target struct {
	spec.OffsiteBackups
	credentials []byte
}

func targetOf(published *state.Revision, secrets *state.Secrets) target {
	credentials, _ := secrets.Current(offsite.CredentialsSecret)
	return target{published.Cluster.Spec.OffsiteBackups, credentials.Data}
}

// ErrFirstCopy says that no copy has been tried yet with the present settings.
var ErrFirstCopy = report.Because(report.InProgress, errors.New("waiting for the first off-site copy of a backup"))

// Changed reports whether the next Tick has new settings to try.
func (c *Copier) Changed(published *state.Revision, secrets *state.Secrets) bool {
	want := targetOf(published, secrets)
	return want.Store != "" && !reflect.DeepEqual(want, c.target)
}

// Tick does what is due. It returns an error if a copy has failed, or the newest is too old.
func (c *Copier) Tick(ctx context.Context, published *state.Revision, secrets *state.Secrets) error {
	if want := targetOf(published, secrets); !reflect.DeepEqual(want, c.target) {
		// That includes a new leader's first look: it cannot tell what the last one still had to write.
		c.rewrite = c.rewrite || !slices.Equal(want.Recipients, c.target.Recipients)
		c.target, c.to, c.listed, c.looked = want, nil, time.Time{}, time.Time{}
	}
	i := slices.IndexFunc(published.Etcd, func(e state.EtcdCluster) bool { return e.Name == offsite.Etcd })
	if c.target.Store == "" || i < 0 {
		return nil
	}
	interval, began := cmp.Or(published.Etcd[i].BackupInterval, defaultInterval), time.Now()
	if age := began.Sub(c.copied.Time); 0 <= age && age < interval && c.Bell.Unchanged(c.looked) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := c.copyNewest(ctx, published, published.Etcd[i]); err != nil {
		c.listed, c.looked = time.Time{}, time.Time{}
		return fmt.Errorf("copy backups to %s: %w", c.target.Store, err)
	}
	switch c.looked = began; {
	case c.copied.Time.IsZero():
		return ErrFirstCopy
	case time.Since(c.copied.Time) > 2*interval+relist:
		return fmt.Errorf("the newest copy in %s is from %s, and one is due every %s", c.target.Store, c.copied.Time.Format(time.RFC3339), interval)
	}
	return nil
}

func (c *Copier) copyNewest(ctx context.Context, published *state.Revision, want state.EtcdCluster) error {
	name := published.Cluster.Metadata.Name
	if time.Since(c.listed) > relist {
		if _, err := c.list(ctx, name); err != nil {
			return err
		}
	}
	// A rebuild must not bring back a user who was deleted since the backup.
	if !c.Bell.Unchanged(c.looked) {
		_, users, err := c.State.Users().GetOrZero(ctx)
		if err != nil {
			return err
		}
		c.rewrite, c.users = c.rewrite || c.users != nil && *c.users != users, &users
	}
	backup, err := c.due(ctx)
	if backup == nil {
		return err
	}
	recipients, err := offsite.ParseRecipients(c.target.Recipients...)
	if err != nil {
		return err
	}
	if _, err := offsite.Write(ctx, c.to, recipients, c.State, published, backup); err != nil {
		return err
	}
	c.rewrite = false
	ids, err := c.list(ctx, name)
	for _, id := range expired(ids, time.Now(), want) {
		// A store may forbid deleting on purpose, so that a cluster which is taken over cannot destroy its copies.
		if err := c.to.Delete(ctx, offsite.Copy{Cluster: name, UID: c.UID, ID: id}.Key()); err != nil {
			c.Log.Info("old off-site copies stay", "error", err)
			break
		}
	}
	return err
}

// list returns this cluster's copies from old to new.
func (c *Copier) list(ctx context.Context, name string) (ids []state.BackupID, err error) {
	if c.to == nil {
		var as *offsite.Credentials
		if c.target.credentials != nil && json.Unmarshal(c.target.credentials, &as) != nil {
			return nil, fmt.Errorf("the secret %s cannot be read", offsite.CredentialsSecret)
		}
		to, err := c.Open(ctx, c.target.Store, as)
		if err != nil {
			return nil, err
		}
		c.to = to
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	copies, err := offsite.List(ctx, c.to, name)
	if err != nil {
		return nil, err
	}
	c.copied, c.listed = state.BackupID{}, time.Now()
	for _, found := range copies {
		if found.UID == c.UID {
			ids, c.copied = append(ids, found.ID), found.ID
		}
	}
	return ids, nil
}

// due returns the backup that a restore would take, unless it has been copied.
func (c *Copier) due(ctx context.Context) (*state.Backup, error) {
	backups := c.State.Backups(c.UID, offsite.Etcd)
	ids, err := backups.List(ctx)
	for _, id := range slices.Backward(ids) {
		// Generation 0 is another cluster's backup, which was brought in to be restored.
		if id.Generation == 0 || id.Compare(c.copied) <= 0 && !c.rewrite {
			break
		}
		if backup, err := backups.Get(ctx, id); err != nil || !backup.ByNameOnly && !backup.Empty() {
			return backup, err
		}
	}
	return nil, err
}
