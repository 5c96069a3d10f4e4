package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/controlplane/internal/operation/adopt/kops"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/pkg/spec"
)

// fence takes the place of kOps' spec. kOps refuses it with the kind in its message, and makes no new cluster over it.
// A kind of another group would crash kOps, even as it lists the store's other clusters.
const fence = "apiVersion: kops.k8s.io/v1alpha2\nkind: ThisClusterIsAdoptedByKeelson\n"

// plainText has Keelson's API servers write Secrets as kOps' do, so that those can read them.
const plainText = `{"apiVersion":"apiserver.config.k8s.io/v1","kind":"EncryptionConfiguration","resources":[{"resources":["secrets"],"providers":[{"identity":{}}]}]}`

// begin stores the record. From then on the cluster is Keelson's to open, and every other change to it is refused.
func (a *Adoption) begin(ctx context.Context, plan *Plan) error {
	if len(plan.Obstacles) > 0 {
		return errors.New("the cluster cannot be adopted as it is; nothing was changed")
	}
	if _, err := a.Env.With(plan.record).State.Record().Put(ctx, plan.record, store.Condition{Absent: true}); err != nil {
		return fmt.Errorf("begin the adoption: %w", err)
	}
	return a.Open(ctx)
}

// importAll may be repeated. Nothing of kOps' changes until the snapshots are safe.
func (a *Adoption) importAll(ctx context.Context) error {
	a.say("step: import kOps' keys, secrets and snapshots")
	theirs, err := kops.Open(ctx, a.folder(), a.Stores)
	if err != nil {
		return err
	}
	set, err := a.parse(a.c)
	if err != nil {
		return err
	}
	for _, part := range []func(context.Context, *kops.Cluster, *spec.Cluster) error{a.importKeys, a.importSecrets, a.importSnapshots} {
		if err := part(ctx, theirs, set.Cluster); err != nil {
			return err
		}
	}
	a.say("step: set kOps' spec aside")
	if err := a.fenceKops(ctx); err != nil {
		return err
	}
	return a.edit(ctx, func(s *state.Adoption) { s.Imported = true })
}

func (a *Adoption) importKeys(ctx context.Context, theirs *kops.Cluster, c *spec.Cluster) error {
	if _, _, err := a.c.State.Keys().Get(ctx); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	keys, err := theirs.Keys(ctx, etcdNames(&c.Spec))
	if err == nil {
		_, err = a.c.State.Keys().Put(ctx, keys, store.Condition{Absent: true})
	}
	return err
}

func (a *Adoption) importSecrets(ctx context.Context, theirs *kops.Cluster, c *spec.Cluster) error {
	if _, _, err := a.c.State.Secrets().Get(ctx); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	secrets := &state.Secrets{}
	encryption, encryptionErr := theirs.Secret(ctx, wire.SecretEncryptionConfig)
	registries, err := theirs.Secret(ctx, wire.SecretDockerConfig)
	if err = cmp.Or(encryptionErr, err); err != nil {
		return err
	}
	if c.Spec.EncryptionConfig {
		secrets.Add(wire.SecretEncryptionConfig, encryption)
	} else {
		secrets.Add(wire.SecretEncryptionConfig, []byte(plainText)).Generated = true
	}
	if registries != nil {
		secrets.Add(wire.SecretDockerConfig, registries)
	}
	_, err = a.c.State.Secrets().Put(ctx, secrets, store.Condition{Absent: true})
	return err
}

// importSnapshots makes etcd-manager's newest backups Keelson's first, which its pruning cannot then take away.
func (a *Adoption) importSnapshots(ctx context.Context, theirs *kops.Cluster, c *spec.Cluster) error {
	w, err := a.open(ctx, c)
	if err != nil {
		return err
	}
	for i, etcd := range c.Spec.EtcdClusters {
		ours := a.c.State.Backups(a.c.Record.UID, etcd.Name)
		backups, err := theirs.Backups(ctx, i, etcd.Name)
		if err != nil {
			return err
		}
		id := state.BackupID{Time: backups.Newest, Generation: 1}
		if stored, err := ours.List(ctx); err != nil {
			return err
		} else if slices.Contains(stored, id) {
			continue
		}
		backup := state.Backup{ID: id, Reason: "taken by etcd-manager before the adoption", EtcdVersion: backups.EtcdVersion}
		if backup.Revision, err = w.revision(ctx, etcd.Name); err != nil {
			return fmt.Errorf("ask the API for the revision of etcd %s: %w", etcd.Name, err)
		}
		err = cmp.Or(ours.Delete(ctx, id), backups.Snapshot(ctx, func(snapshot io.Reader) error {
			_, err := ours.Write(ctx, backup, snapshot)
			return err
		}))
		if err != nil {
			return fmt.Errorf("etcd %s: %w", etcd.Name, err)
		}
	}
	return nil
}

// revision returns an etcd cluster's present revision. etcd-manager records none, and this is never below a backup's.
func (w *watcher) revision(ctx context.Context, etcd string) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var list metav1.ListInterface
	var err error
	if etcd == "events" {
		list, err = w.kube.CoreV1().Events(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{Limit: 1})
	} else {
		list, err = w.kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{Limit: 1})
	}
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(list.GetResourceVersion(), 10, 64)
}

// fenceKops keeps kOps' commands from the cluster. Its machines read other files.
func (a *Adoption) fenceKops(ctx context.Context) error {
	config, version, err := store.Read(ctx, a.folder(), kops.Config)
	if err != nil || string(config) == fence {
		return err
	}
	if digest(config) != a.state().Config {
		return fmt.Errorf("kOps' spec has changed since it was checked; run `%s`, and begin again", a.command("--abort --yes"))
	}
	if _, err := store.Write(ctx, a.archive(), kops.Config, config, store.Condition{}); err != nil {
		return err
	}
	_, err = store.Write(ctx, a.folder(), kops.Config, []byte(fence), store.If(version))
	return err
}
