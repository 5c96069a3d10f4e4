package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/versioned"
	"github.com/keelson/keelson/internal/wait"
)

// Format is the version of every object in a cluster's part of the store, but for a RestingLease.
const Format = 1

// newest returns the highest version that the object with this key may have.
func newest(key string) int {
	if key == leaderKey {
		return RestingLease
	}
	return Format
}

// maxAttempts bounds Update's retries against other writers.
const maxAttempts = 100

// Object is one JSON object in the store. T has a "version" field, which its writer sets to Format.
// An object that only keelson writes also gets a stamp and a copy: see HasCopy.
type Object[T any] struct {
	Store store.Store
	Key   string
}

// load reads the object, and its copy if it has one. It fails for an object that is behind its copy.
func (o Object[T]) load(ctx context.Context) (*Stored, error) {
	if !HasCopy(o.Key) {
		raw, err := readRaw(ctx, o.Store, o.Key)
		return &Stored{Key: o.Key, Object: raw, store: o.Store}, err
	}
	stored, err := Load(ctx, o.Store, o.Key)
	if err != nil {
		return nil, err
	}
	return stored, stored.Check()
}

// decode gives a zero T for an object that is absent.
func (o Object[T]) decode(stored *Stored) (*T, error) {
	v := new(T)
	if stored.Object.Version == "" {
		return v, nil
	}
	if err := versioned.Decode(stored.Object.Data, newest(o.Key), v); err != nil {
		return nil, unreadable(o.Key, err)
	}
	return v, nil
}

// Get reads the object. If there is none, the error is store.ErrNotFound; if it is damaged or was lost, a *Fault.
func (o Object[T]) Get(ctx context.Context) (*T, store.Version, error) {
	v, version, err := o.GetOrZero(ctx)
	if err == nil && version == "" {
		return nil, "", fmt.Errorf("read %s: %w", o.Key, store.ErrNotFound)
	}
	return v, version, err
}

// GetOrZero reads the object, and takes one that was never written for an empty one.
func (o Object[T]) GetOrZero(ctx context.Context) (*T, store.Version, error) {
	stored, err := o.load(ctx)
	if err != nil {
		return nil, "", err
	}
	v, err := o.decode(stored)
	if err != nil {
		return nil, "", err
	}
	return v, stored.Object.Version, nil
}

// Put writes the object. It refuses one without a version, which could never be read again.
// With the condition that the object is as it was read, the fields that T lacks are kept.
func (o Object[T]) Put(ctx context.Context, v *T, cond store.Condition) (store.Version, error) {
	if !HasCopy(o.Key) && cond.Match == "" {
		data, err := o.encode(v, nil)
		if err != nil {
			return "", err
		}
		return store.Write(ctx, o.Store, o.Key, data, cond)
	}
	stored, err := o.load(ctx)
	if err != nil {
		return "", err
	}
	if cond != (store.Condition{}) && cond != store.If(stored.Object.Version) {
		return "", fmt.Errorf("write %s: %w", o.Key, store.ErrConflict)
	}
	return o.replace(ctx, stored, v)
}

func (o Object[T]) encode(v *T, old []byte) ([]byte, error) {
	data, err := versioned.Encode(v, old)
	if err == nil {
		err = versioned.Decode(data, newest(o.Key), new(struct{}))
	}
	if err != nil {
		return nil, fmt.Errorf("write %s: %w", o.Key, err)
	}
	return data, nil
}

// replace writes v in place of what was loaded, if that is still there.
func (o Object[T]) replace(ctx context.Context, stored *Stored, v *T) (_ store.Version, err error) {
	old := stored.Object.Data
	if !HasCopy(o.Key) {
		data, err := o.encode(v, old)
		if err != nil {
			return "", err
		}
		return store.Write(ctx, o.Store, o.Key, data, store.If(stored.Object.Version))
	}
	if len(old) > 0 {
		if old, err = versioned.WithStamp(old, versioned.Stamp{}); err != nil {
			return "", err
		}
	}
	data, err := o.encode(v, old)
	if err == nil {
		data, err = versioned.WithStamp(data, stored.NextStamp())
	}
	if err != nil {
		return "", err
	}
	if o.Key == SecretsKey && len(old) > 0 && Follows(o.Key, data, old, "the store") != nil {
		return "", fmt.Errorf("write %s: a value that it holds would be lost", o.Key)
	}
	return stored.Replace(ctx, data)
}

// Delete removes an object that may be written again later. It succeeds if there is none.
func (o Object[T]) Delete(ctx context.Context) error {
	if !HasCopy(o.Key) {
		return o.Store.Delete(ctx, o.Key)
	}
	stored, err := o.load(ctx)
	if err != nil {
		return err
	}
	return stored.Delete(ctx)
}

// Purge removes, with its copy, an object whose key will never be used again.
func (o Object[T]) Purge(ctx context.Context) error {
	if err := o.Store.Delete(ctx, CopiesPrefix+o.Key); err != nil {
		return err
	}
	return o.Store.Delete(ctx, o.Key)
}

// Update reads, changes and writes the object, and starts again if another writer came first.
// change gets a zero T if there is no object. If it changes nothing, nothing is written.
func (o Object[T]) Update(ctx context.Context, change func(*T) error) (*T, error) {
	for attempt := 1; ; attempt++ {
		stored, err := o.load(ctx)
		if err != nil {
			return nil, err
		}
		v, err := o.decode(stored)
		if err != nil {
			return nil, err
		}
		before, err := json.Marshal(v)
		if err != nil {
			return nil, err
		}
		if err := change(v); err != nil {
			return nil, err
		}
		if after, err := json.Marshal(v); err != nil || bytes.Equal(before, after) {
			return v, err
		}
		if _, err = o.replace(ctx, stored, v); !errors.Is(err, store.ErrConflict) || attempt == maxAttempts {
			return v, err
		}
		if !wait.Sleep(ctx, wait.Jitter(time.Duration(attempt)*10*time.Millisecond, 0, 1)) {
			return nil, ctx.Err()
		}
	}
}
