package state

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/versioned"
)

// ReplacedKey returns where a content of an object is kept that had to give way: it may hold the last copy of a key.
func ReplacedKey(key string, content []byte) string {
	return fmt.Sprintf("%sreplaced/%s.%.6x", CopiesPrefix, key, sha256.Sum256(content))
}

// Exposed lists the private objects that lie outside PrivatePrefix. While there are any, the folder is not fit for viewers.
func (c Cluster) Exposed(ctx context.Context) (keys []string, _ error) {
	if c.folder == nil {
		return nil, nil
	}
	entries, err := c.folder.raw.List(ctx, "")
	for _, e := range entries {
		if flatPrivate().Contains(e.Key) && !IsKops(e.Key) && (e.Key != RecordKey || e.Size != int64(len(marker))) {
			keys = append(keys, e.Key)
		}
	}
	return keys, err
}

// guarded returns the folder with the guard of the lock that the caller holds.
func (c Cluster) guarded() *folder {
	if g, ok := c.Store.(guarded); ok {
		return &folder{raw: g.held.Guard(c.folder.raw)}
	}
	return c.folder
}

// MovePrivate gives the folder the private layout. The caller holds the lock, and knows that every protokube reads that layout.
//
// It copies the objects while the flat ones are still in force, changes the layout with one write, and only then removes them.
// So it may be killed anywhere, and is finished by the next call.
func (c Cluster) MovePrivate(ctx context.Context) error {
	f := c.guarded()
	for attempt := 1; ; attempt++ {
		found, err := f.layout(ctx)
		if err == nil && found != flat {
			break
		}
		if err == nil {
			err = c.leaveFlat(ctx, f)
		}
		if err != nil && (!errors.Is(err, store.ErrConflict) || attempt == maxAttempts) {
			return err
		}
	}
	keys, err := c.Exposed(ctx)
	if err != nil {
		return err
	}
	for _, key := range slices.DeleteFunc(slices.Clone(keys), IsBackup) {
		if err := f.retire(ctx, key); err != nil {
			return fmt.Errorf("remove %s from its old place: %w", key, err)
		}
	}
	if err := c.RefreshViews(ctx); err != nil {
		return err
	}
	var moves errgroup.Group
	moves.SetLimit(4)
	for _, key := range keys {
		if IsBackup(key) {
			moves.Go(func() error { return f.moveBackup(ctx, key) })
		}
	}
	return moves.Wait()
}

// leaveFlat copies all but the backups, and stores the marker if the record was not edited meanwhile.
func (c Cluster) leaveFlat(ctx context.Context, f *folder) error {
	record, version, err := store.Read(ctx, f.raw, RecordKey)
	if err != nil {
		return err
	}
	keys, err := c.Exposed(ctx)
	if err != nil {
		return err
	}
	// An earlier try may have copied what has been deleted since.
	earlier, err := f.raw.List(ctx, PrivatePrefix)
	for _, e := range earlier {
		if key := strings.TrimPrefix(e.Key, PrivatePrefix); err == nil && isPrivate(key) && !IsBackup(key) && !slices.Contains(keys, key) {
			err = f.raw.Delete(ctx, e.Key)
		}
	}
	if err != nil {
		return err
	}
	for _, key := range slices.DeleteFunc(keys, IsBackup) {
		data := record
		if key != RecordKey {
			data, _, err = store.Read(ctx, f.raw, key)
		}
		if err == nil {
			_, err = store.Write(ctx, f.raw, Place(key), data, store.Condition{})
		}
		if err != nil {
			return fmt.Errorf("copy %s to %s: %w", key, PrivatePrefix, err)
		}
	}
	_, err = store.Write(ctx, f.raw, RecordKey, []byte(marker), store.If(version))
	return err
}

// retire removes a flat object that is no longer in force, and loses nothing: it may have been written after it was copied.
func (f *folder) retire(ctx context.Context, key string) error {
	old, err := readRaw(ctx, f.raw, key)
	if err != nil || old.Version == "" {
		return err
	}
	now, err := readRaw(ctx, f, key)
	was, is := versioned.StampOf(old.Data), versioned.StampOf(now.Data)
	switch {
	case err != nil || bytes.Equal(old.Data, now.Data):
	case was.ID == is.ID && was.Serial > is.Serial:
		_, err = store.Write(ctx, f, key, old.Data, store.If(now.Version))
	default:
		_, err = store.Write(ctx, f, ReplacedKey(key, old.Data), old.Data, store.Condition{})
	}
	if err != nil {
		return err
	}
	if key == RecordKey {
		return f.mark(ctx)
	}
	return f.raw.Delete(ctx, key)
}

// moveBackup removes a part of a backup only once its copy has been read back.
func (f *folder) moveBackup(ctx context.Context, key string) error {
	body, _, err := f.raw.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil // protokube has let it expire
	} else if err != nil {
		return err
	}
	defer body.Close()
	sent, stored := sha256.New(), sha256.New()
	if _, err = f.raw.Put(ctx, Place(key), io.TeeReader(body, sent), store.Condition{}); err != nil {
		return fmt.Errorf("move %s: %w", key, err)
	}
	copied, _, err := f.raw.Get(ctx, Place(key))
	if err == nil {
		defer copied.Close()
		_, err = io.Copy(stored, copied)
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil
	case err != nil:
		return fmt.Errorf("move %s: %w", key, err)
	case !bytes.Equal(sent.Sum(nil), stored.Sum(nil)):
		return fmt.Errorf("move %s: its copy differs", key)
	}
	return f.raw.Delete(ctx, key)
}
