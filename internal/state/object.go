package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/keelson/keelson/internal/store"
	"github.com/keelson/keelson/internal/versioned"
)

// Format is the version of every object in a cluster's part of the store.
const Format = 1

// maxAttempts bounds Update's retries against other writers.
const maxAttempts = 100

// Object is one JSON object in the store. T has a "version" field, which its writer sets to Format.
type Object[T any] struct {
	Store store.Store
	Key   string
}

// Get reads the object. If there is none, the error is store.ErrNotFound.
func (o Object[T]) Get(ctx context.Context) (*T, store.Version, error) {
	data, version, err := store.Read(ctx, o.Store, o.Key)
	if err != nil {
		return nil, "", err
	}
	v := new(T)
	if err := versioned.Decode(data, Format, v); err != nil {
		return nil, "", fmt.Errorf("read %s: %w", o.Key, err)
	}
	return v, version, nil
}

// GetOrZero reads the object, and takes a missing one for an empty one.
func (o Object[T]) GetOrZero(ctx context.Context) (*T, store.Version, error) {
	v, version, err := o.Get(ctx)
	if errors.Is(err, store.ErrNotFound) {
		return new(T), "", nil
	}
	return v, version, err
}

// Put writes the object. It refuses one without a version, which could never be read again.
func (o Object[T]) Put(ctx context.Context, v *T, cond store.Condition) (store.Version, error) {
	data, err := json.Marshal(v)
	if err == nil {
		err = versioned.Decode(data, Format, &struct{}{})
	}
	if err != nil {
		return "", fmt.Errorf("write %s: %w", o.Key, err)
	}
	return store.Write(ctx, o.Store, o.Key, data, cond)
}

// Update reads, changes and writes the object, and starts again if another writer came first.
// change gets a zero T if there is no object. If it changes nothing, nothing is written.
func (o Object[T]) Update(ctx context.Context, change func(*T) error) (*T, error) {
	for attempt := 1; ; attempt++ {
		v, version, err := o.GetOrZero(ctx)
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
		if _, err = o.Put(ctx, v, store.If(version)); !errors.Is(err, store.ErrConflict) || attempt == maxAttempts {
			return v, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(rand.N(time.Duration(attempt) * 10 * time.Millisecond)):
		}
	}
}
