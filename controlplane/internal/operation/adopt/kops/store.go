// Package kops reads what kOps and etcd-manager keep in a state store. It writes nothing.
package kops

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"sigs.k8s.io/yaml"

	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/internal/stored/store"
)

// The keys in a cluster's folder. Config is the spec as the user wrote it, which every command of kOps reads and no machine does.
const (
	Config       = "config"
	completedKey = "cluster-completed.spec"
	objectsKey   = "clusteraddons/default"
)

// Cluster is one kOps cluster in a store.
type Cluster struct {
	// Completed is the spec with kOps' defaults, as of its last update.
	Completed *document.Document
	// Objects are the documents of other kinds that were given with the spec.
	Objects []*document.Document

	folder store.Store
	stores store.Backends
}

// Open reads a cluster from its folder. stores opens the places that its spec names for keys, secrets and backups.
func Open(ctx context.Context, folder store.Store, stores store.Backends) (*Cluster, error) {
	c := &Cluster{folder: folder, stores: stores}
	completed, err := c.documents(ctx, completedKey)
	if err != nil || len(completed) != 1 {
		return nil, cmp.Or(err, fmt.Errorf("%s has %d documents, and kOps writes one", completedKey, len(completed)))
	}
	c.Completed = completed[0]
	if c.Objects, err = c.documents(ctx, objectsKey); errors.Is(err, store.ErrNotFound) {
		err = nil
	}
	return c, err
}

func (c *Cluster) documents(ctx context.Context, key string) ([]*document.Document, error) {
	data, _, err := store.Read(ctx, c.folder, key)
	if err != nil {
		return nil, fmt.Errorf("read kOps' %s: %w", key, err)
	}
	return document.Parse(key, data)
}

// at opens the place that a field of the completed spec names, or else a folder of the cluster's.
func (c *Cluster) at(ctx context.Context, field, folder string) (store.Store, error) {
	url, base := c.Completed.At(field), c.Completed.Text("spec", "configBase")
	if document.IsNull(url) || url.Value == base+"/"+folder {
		return store.Under(c.folder, folder), nil
	}
	s, err := c.stores.Open(ctx, url.Value)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	return s, nil
}

// read decodes an object in YAML or JSON. Its error quotes none of the content, which may be a key.
func read[T any](ctx context.Context, s store.Store, key string) (v T, err error) {
	data, _, err := store.Read(ctx, s, key)
	if err != nil {
		return v, fmt.Errorf("read kOps' %s: %w", key, err)
	}
	if yaml.Unmarshal(data, &v) != nil {
		return v, fmt.Errorf("kOps' %s is not in the form that kOps writes", key)
	}
	return v, nil
}

// Secret returns the value of one of kOps' secrets, or nil.
func (c *Cluster) Secret(ctx context.Context, name string) ([]byte, error) {
	secrets, err := c.at(ctx, "spec.secretStore", "secrets")
	if err != nil {
		return nil, err
	}
	secret, err := read[struct{ Data []byte }](ctx, secrets, name)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return secret.Data, err
}
