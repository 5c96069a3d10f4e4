package state

import (
	"bytes"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/versioned"
)

// On a cloud whose machines cannot reach the store, each control-plane machine keeps a replica of the cluster's folder.
// Every replicated key has one writer at a time, so the replicas need not agree on anything but the latest write.
// The three things that several machines write are not replicated as they are: leases lie in etcd, bindings follow
// from the Enrolment, and each spent share of a permit is a key of its own.

// Flow says which way a key travels between the store and the replicas.
type Flow int

// The flows.
const (
	Stays Flow = iota
	ToHosts
	FromHosts
)

// LeasesPrefix holds the protokubes' leases.
const LeasesPrefix = "leases/"

// SpentPrefix holds, in a replicated cluster, a key for each share of a permit that has been spent.
const SpentPrefix = "etcd/spent/"

// FlowOf returns the flow of a key of the cluster with this UID.
func FlowOf(uid, key string) Flow {
	var c Cluster
	switch {
	case store.CheckKey(key) != nil, key == LockKey, key == c.Bindings().Key, strings.HasPrefix(key, LeasesPrefix), IsCopy(key):
		return Stays
	case strings.HasPrefix(key, HistoryPrefix):
		return Stays
	case key == c.EtcdPermits().Key:
		return ToHosts
	case strings.HasPrefix(key, SpentPrefix), ControlPlaneWrites(uid).Contains(key):
		return FromHosts
	case IsBackup(key):
		return Stays // It is of an earlier cluster.
	}
	return ToHosts
}

// IsCopy reports whether a key is the store's own second copy of an object.
func IsCopy(key string) bool { return strings.HasPrefix(key, CopiesPrefix) }

// IsBackup reports whether a key is part of a backup.
func IsBackup(key string) bool { return strings.HasPrefix(key, BackupsPrefix) && !IsKops(key) }

// IsBulky reports whether a key is an asset or part of a backup. Such a key never gets other content.
func IsBulky(key string) bool {
	return IsBackup(key) || strings.HasPrefix(key, AssetsPrefix) && key != JoinKey
}

// Restores reports whether a key is part of a backup that an unfinished restore needs, or that a rebuilt cluster starts from.
func (p *EtcdPermits) Restores(key string) bool {
	permit := p.Clusters[path.Base(path.Dir(key))]
	return IsBackup(key) && permit != nil && permit.Restore != nil && permit.Restore.Backup != nil && (!permit.Restore.Finished || permit.Generation == 1) &&
		strings.HasPrefix(path.Base(key), permit.Restore.Backup.ID.String()+".")
}

// ForHosts lists what a replica needs from the store, each key after those that it refers to.
func (c Cluster) ForHosts(ctx context.Context, uid string) ([]store.Entry, error) {
	entries, err := c.Store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	permits, err := c.EtcdPermits().Best(ctx)
	if err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e store.Entry) bool {
		flow := FlowOf(uid, e.Key)
		return flow != ToHosts && (flow != FromHosts || !permits.Restores(e.Key))
	})
	order := append(CopiedKeys(), c.EtcdPermits().Key)
	slices.SortStableFunc(entries, func(a, b store.Entry) int { return slices.Index(order, a.Key) - slices.Index(order, b.Key) })
	return entries, nil
}

// Best is GetOrZero for a reader that must work on a damaged store. It gives the copy in the object's place, or else nothing.
func (o Object[T]) Best(ctx context.Context) (*T, error) {
	stored, err := o.load(ctx)
	if stored == nil || err != nil && !errors.As(err, new(*Fault)) {
		return nil, err
	}
	data, v := stored.Object.Data, new(T)
	if err != nil {
		data = stored.Spare()
	}
	if versioned.Decode(data, Format, v) != nil {
		v = new(T)
	}
	return v, nil
}

type spentShare struct {
	Version int    `json:"version"`
	Disk    string `json:"disk"`
}

func (c Cluster) spentShare(permit *EtcdPermit, member string) Object[spentShare] {
	return Object[spentShare]{c.Store, SpentPrefix + permit.Token + "-" + member + ".json"}
}

// AddSpent marks as spent those shares that have a key under SpentPrefix.
func (c Cluster) AddSpent(ctx context.Context, permits *EtcdPermits) error {
	for _, permit := range permits.Clusters {
		for member := range permit.Volumes {
			share, _, err := c.spentShare(permit, member).GetOrZero(ctx)
			if err != nil {
				return err
			}
			if share.Disk != "" {
				permit.Spend(member, share.Disk)
			}
		}
	}
	return nil
}

// SaveSpent gives each spent share its key under SpentPrefix.
func (c Cluster) SaveSpent(ctx context.Context, permits *EtcdPermits) error {
	for _, permit := range permits.Clusters {
		for member, disk := range permit.Spent {
			_, err := c.spentShare(permit, member).Put(ctx, &spentShare{Format, disk}, store.Condition{Absent: true})
			if err != nil && !errors.Is(err, store.ErrConflict) {
				return err
			}
		}
	}
	return nil
}

// MayReplace returns a Fault if data is damaged, or older than what a replica has under the same key.
func MayReplace(key string, data, held []byte) error {
	if !HasCopy(key) && key != (Cluster{}).EtcdPermits().Key || bytes.Equal(data, held) {
		return nil
	}
	err := Validate(key, data)
	switch {
	case errors.As(err, new(*Fault)):
		return err
	case err != nil, !HasCopy(key), Validate(key, held) != nil:
		return nil //nolint:nilerr // A later release's object is not damaged, and anything is better than what is.
	}
	return Follows(key, data, held, "a control-plane machine")
}
