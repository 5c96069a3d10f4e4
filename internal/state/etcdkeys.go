package state

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/internal/store"
	"github.com/keelson/keelson/internal/wire"
)

// BackupKeys is what another cluster needs to use what a backup holds. No CA's key is among it.
type BackupKeys struct {
	Version int `json:"version"`
	// Encryption holds every encryption config that the cluster has had.
	Encryption []Secret `json:"encryption"`
	// ServiceAccount holds the public keys of the tokens that its Secrets and pods carry.
	ServiceAccount []string `json:"serviceAccount"`
}

// SealedKeys is kept beside the backups of a deleted cluster.
func (c Cluster) SealedKeys(uid string) Object[BackupKeys] {
	return Object[BackupKeys]{c.Store, BackupsPrefix + uid + "/keys.json"}
}

// LiveKeys gathers the living cluster's keys. If it has none, the error is store.ErrNotFound.
func (c Cluster) LiveKeys(ctx context.Context) (*BackupKeys, error) {
	secrets, _, err := c.Secrets().Get(ctx)
	if err != nil {
		return nil, err
	}
	keys, _, err := c.Keys().GetOrZero(ctx)
	if err != nil {
		return nil, err
	}
	live := &BackupKeys{Version: Format}
	for _, s := range secrets.Values {
		if s.Name == wire.SecretEncryptionConfig {
			live.Encryption = append(live.Encryption, s)
		}
	}
	for _, pair := range keys.Sets[pki.ServiceAccount] {
		live.ServiceAccount = append(live.ServiceAccount, pair.Public)
	}
	return live, nil
}

// SealBackups copies, beside a cluster's backups, the keys that are needed to read them. Call it after the
// machines are gone and before the cluster's secrets are deleted. It may be repeated, also after that.
func (c Cluster) SealBackups(ctx context.Context, uid string) error {
	entries, err := c.Store.List(ctx, BackupsPrefix+uid+"/")
	if err != nil || len(entries) == 0 {
		return err
	}
	live, err := c.LiveKeys(ctx)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err == nil {
		_, err = c.SealedKeys(uid).Update(ctx, func(sealed *BackupKeys) error {
			if len(live.ServiceAccount) == 0 {
				live.ServiceAccount = sealed.ServiceAccount
			}
			*sealed = *live
			return nil
		})
	}
	if err != nil {
		return fmt.Errorf("keep the keys with the backups: %w", err)
	}
	return nil
}
