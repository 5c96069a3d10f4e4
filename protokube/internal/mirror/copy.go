package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/keelson/keelson/internal/report"
	"github.com/keelson/keelson/internal/state"
	"github.com/keelson/keelson/internal/store"
	"github.com/keelson/keelson/internal/versioned"
	"github.com/keelson/keelson/protokube/internal/problem"
)

// Copy follows one object of the store, and keeps it on disk. It is not safe for concurrent use.
type Copy[T any] struct {
	// Value is the latest that was accepted, or nil. What it points to never changes.
	Value *T

	remote   state.Object[T]
	disk     store.Store
	problems *problem.Board
	version  store.Version
	unsaved  []byte
}

// NewCopy starts from what is on disk. A copy there that cannot be read is as good as none.
func NewCopy[T any](ctx context.Context, remote state.Object[T], disk store.Store, problems *problem.Board) *Copy[T] {
	value, _, _ := state.Object[T]{Store: disk, Key: remote.Key}.Get(ctx)
	return &Copy[T]{Value: value, remote: remote, disk: disk, problems: problems}
}

// Pull reads the object if it has changed, and takes it if accept, which may be nil, agrees.
// On any error, a missing object included, Value stays as it was.
func (c *Copy[T]) Pull(ctx context.Context, accept func(*T) error) error {
	defer c.save(ctx)
	body, version, err := c.remote.Store.Get(ctx, c.remote.Key)
	if err != nil {
		return fmt.Errorf("read %s: %w", c.remote.Key, err)
	}
	defer body.Close()
	if version == c.version {
		// Reading a small body to its end keeps the connection open for the next poll.
		_, _ = io.CopyN(io.Discard, body, 64<<10)
		return nil
	}
	value := new(T)
	data, err := io.ReadAll(io.LimitReader(body, store.MaxRead))
	if err == nil {
		err = versioned.Decode(data, state.Format, value)
	}
	if err == nil && accept != nil {
		err = accept(value)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", c.remote.Key, err)
	}
	c.Value, c.version, c.unsaved = value, version, data
	return nil
}

// save is tried again at each pull. A full disk must not keep protokube from following the store.
func (c *Copy[T]) save(ctx context.Context) {
	if c.unsaved == nil {
		return
	}
	_, err := store.Write(ctx, c.disk, c.remote.Key, c.unsaved, store.Condition{})
	c.problems.Set("copy of "+c.remote.Key, report.DiskFull, err)
	if err == nil {
		c.unsaved = nil
	}
}

// optional is Pull for an object that need not exist yet.
func (c *Copy[T]) optional(ctx context.Context) error {
	err := c.Pull(ctx, nil)
	if c.Value == nil && errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}
