package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/keelson/keelson/internal/stored/store"
)

// folder is a cluster's part of the store, with each object under its key whatever the layout.
type folder struct {
	raw store.Store
	// mayView makes a caller who is refused the private objects a viewer. Otherwise that is an error.
	mayView bool
	known   atomic.Int32
	ringer  ringer
}

// Get implements store.Store.
func (f *folder) Get(ctx context.Context, key string) (io.ReadCloser, store.Version, error) {
	if !isPrivate(key) {
		return f.raw.Get(ctx, key)
	}
	found, err := f.layout(ctx)
	switch {
	case err != nil:
		return nil, "", err
	case found == viewed:
		return f.getView(ctx, key)
	case found == flat:
		return f.getFlat(ctx, key)
	}
	places := []string{Place(key)}
	if IsBackup(key) { // Backups move after the rest, and one may move between two of these reads.
		places = append(places, key, Place(key))
	}
	for _, place := range places[:len(places)-1] {
		if body, version, err := f.raw.Get(ctx, place); !errors.Is(err, store.ErrNotFound) {
			return body, version, err
		}
	}
	return f.raw.Get(ctx, Place(key))
}

// getFlat reads again if the object was moved since the layout was found.
func (f *folder) getFlat(ctx context.Context, key string) (io.ReadCloser, store.Version, error) {
	if key == RecordKey {
		if data, version, err := store.Read(ctx, f.raw, key); string(data) != marker {
			return io.NopCloser(bytes.NewReader(data)), version, err
		}
		return f.raw.Get(ctx, Place(key))
	}
	body, version, err := f.raw.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		if now, err := f.layout(ctx); err != nil {
			return nil, "", err
		} else if now != flat {
			return f.Get(ctx, key)
		}
	}
	return body, version, err
}

// writing returns the layout for a change to a key, and refuses a viewer in plainer words than the store's.
func (f *folder) writing(ctx context.Context, key string) (layout, error) {
	if !isPrivate(key) && layout(f.known.Load()) != viewed {
		return flat, nil
	}
	found, err := f.layout(ctx)
	if found == viewed {
		err = fmt.Errorf("write %s: %w", key, ErrViewer)
	}
	return found, err
}

// Put implements store.Store. It rings the bell, and keeps the object's view up to date.
func (f *folder) Put(ctx context.Context, key string, body io.Reader, cond store.Condition) (store.Version, error) {
	found, err := f.writing(ctx, key)
	if err != nil {
		return "", err
	}
	if !rings(key) {
		return f.put(ctx, found, key, body, cond)
	}
	return f.ringer.around(ctx, f.raw, key, func() (store.Version, error) { return f.put(ctx, found, key, body, cond) })
}

func (f *folder) put(ctx context.Context, found layout, key string, body io.Reader, cond store.Condition) (store.Version, error) {
	if found == flat {
		return f.putFlat(ctx, key, body, cond)
	}
	version, err := f.raw.Put(ctx, Place(key), body, cond)
	if err == nil && key == RecordKey && found == unmarked {
		err = f.mark(ctx)
	}
	if err == nil {
		err = f.refreshView(ctx, key)
	}
	return version, err
}

// putFlat does not report success for a write that a move of the folder may have missed. Edits take no lock.
func (f *folder) putFlat(ctx context.Context, key string, body io.Reader, cond store.Condition) (store.Version, error) {
	version, err := f.raw.Put(ctx, key, body, cond)
	if err != nil || !isPrivate(key) || IsBackup(key) {
		return version, err
	}
	now, err := f.layout(ctx)
	if err == nil && now != flat {
		err = fmt.Errorf("write %s while it was moved to %s: %w", key, PrivatePrefix, store.ErrUncertain)
	}
	return version, err
}

// List implements store.Store. It leaves out the views and the layout's marks.
func (f *folder) List(ctx context.Context, prefix string) ([]store.Entry, error) {
	if !isPrivate(prefix+"x") && !slices.ContainsFunc(flatPrivate(), func(p Path) bool { return strings.HasPrefix(string(p), prefix) }) {
		return f.raw.List(ctx, prefix)
	}
	found, err := f.layout(ctx)
	if err != nil {
		return nil, err
	}
	entries, err := f.raw.List(ctx, prefix)
	if err == nil && found != flat && prefix != "" {
		var more []store.Entry
		more, err = f.raw.List(ctx, PrivatePrefix+prefix)
		entries = append(entries, more...)
	}
	var listed []store.Entry
	for _, e := range entries {
		if e.Key = found.keyAt(e.Key); e.Key != "" {
			listed = append(listed, e)
		}
	}
	slices.SortStableFunc(listed, func(a, b store.Entry) int { return strings.Compare(a.Key, b.Key) })
	return slices.CompactFunc(listed, func(a, b store.Entry) bool { return a.Key == b.Key }), err
}

// keyAt returns the key of the object at a place, or nothing if what lies there is no object in this layout.
func (l layout) keyAt(place string) string {
	key, moved := strings.CutPrefix(place, PrivatePrefix)
	switch {
	case place == layoutKey, strings.HasPrefix(place, ViewsPrefix):
		return ""
	case !isPrivate(key):
		return place
	case l == viewed && strings.HasPrefix(key, CopiesPrefix):
		return ""
	case moved == (l != flat), IsBackup(key) && !moved:
		return key
	}
	return ""
}

// Delete implements store.Store. The record is the last of a cluster to go, so the layout goes with it.
func (f *folder) Delete(ctx context.Context, key string) error {
	found, err := f.writing(ctx, key)
	if err != nil {
		return err
	}
	places := []string{key}
	switch {
	case key == RecordKey:
		places, err = f.remains(ctx, found)
		defer f.known.Store(int32(flat))
	case found != flat && IsBackup(key):
		places = []string{key, Place(key)}
	case found != flat:
		places = []string{Place(key), viewKey(key)}
	}
	for _, place := range places {
		if err == nil && place != "" {
			err = f.raw.Delete(ctx, place)
		}
	}
	return err
}

// remains lists the places that no listing shows, and then the record's. Until that is gone, a deletion can be run again.
func (f *folder) remains(ctx context.Context, found layout) (places []string, _ error) {
	entries, err := f.raw.List(ctx, "")
	for _, e := range entries {
		if found.keyAt(e.Key) == "" && e.Key != layoutKey && !strings.HasPrefix(e.Key, PrivatePrefix+BackupsPrefix) {
			places = append(places, e.Key)
		}
	}
	if found == flat {
		return append(places, RecordKey), err
	}
	return append(places, layoutKey, Place(RecordKey)), err
}
