package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/stored/store"
)

// Programs name an object by one key in every layout, and a folder maps that key to the object's place.
const (
	// PrivatePrefix holds all that gives power or may hold a secret.
	PrivatePrefix = "private/"
	// ViewsPrefix holds what viewers read in place of the private objects.
	ViewsPrefix = "views/"
	// PrivateLayout is the number of the layout that has these two. In the first, flat one, each object lies at its key.
	PrivateLayout = 2

	// layoutKey says that the folder has the private layout, even if an older record is put back in the marker's place.
	layoutKey = PrivatePrefix + "layout.json"
	// marker takes the record's place in the flat layout. Storing it is the one write that changes the layout,
	// and its version stops every earlier release.
	marker = `{"version":2,"layout":"private"}`
)

// ErrViewer is the cause of a refusal to do what takes more than a viewer's rights.
var ErrViewer = errors.New("these credentials are a viewer's: they read nothing under " + PrivatePrefix + ", and change nothing")

// flatPrivate lists where the flat layout has what the private one keeps under PrivatePrefix.
func flatPrivate() Paths {
	return Paths{RecordKey, KeysKey, SecretsKey, RevisionsPrefix, CopiesPrefix, FilesPrefix, BackupsPrefix}
}

// Private lists what a viewer must not read. The flat layout's places stay in it for good: a bucket keeps old versions.
func Private() Paths { return append(Paths{PrivatePrefix}, flatPrivate()...) }

// isPrivate also holds for two things that the first release never kept: answers to a handover, and the dumps of repaired machines.
func isPrivate(key string) bool {
	return flatPrivate().Contains(key) && !IsKops(key) || strings.HasPrefix(key, HandoverPrefix) ||
		strings.HasPrefix(key, RepairsPrefix) && key != Cluster{}.Repairs().Key
}

// Place returns where the private layout keeps the object with this key, under its cluster's name.
func Place(key string) string {
	if isPrivate(key) {
		return PrivatePrefix + key
	}
	return key
}

// layout is a folder's, as one caller finds it.
type layout int32

const (
	flat layout = iota
	// unmarked is the private layout without its marks: a folder that is empty, or whose first write was cut short.
	unmarked
	private
	// viewed is what a caller finds who may not read under PrivatePrefix.
	viewed
)

// layout asks the store each time until it has a lasting answer, because a flat folder can change under a running program.
func (f *folder) layout(ctx context.Context) (layout, error) {
	if known := layout(f.known.Load()); known >= private {
		return known, nil
	}
	found, err := f.findLayout(ctx)
	if err == nil && found >= private {
		f.known.Store(int32(found))
	}
	return found, err
}

func (f *folder) findLayout(ctx context.Context) (layout, error) {
	switch _, _, err := store.Read(ctx, f.raw, layoutKey); {
	case errors.Is(err, fs.ErrPermission) && f.mayView:
		return viewed, nil
	case !errors.Is(err, store.ErrNotFound):
		return private, err
	}
	body, _, err := f.raw.Get(ctx, RecordKey)
	if errors.Is(err, store.ErrNotFound) {
		return f.guessLayout(ctx)
	} else if err != nil {
		return flat, err
	}
	defer body.Close()
	head, err := io.ReadAll(io.LimitReader(body, int64(len(marker))+1))
	if err == nil && bytes.Equal(head, []byte(marker)) {
		return private, nil
	}
	return flat, err
}

// guessLayout tells a flat folder that has lost its record from one that has no cluster.
func (f *folder) guessLayout(ctx context.Context) (layout, error) {
	entries, err := f.raw.List(ctx, "")
	has := func(match func(key string) bool) bool {
		return slices.ContainsFunc(entries, func(e store.Entry) bool { return match(e.Key) })
	}
	switch {
	case has(func(key string) bool { return flatPrivate().Contains(key) && !IsBackup(key) && !IsKops(key) }):
		return flat, err
	case has(func(key string) bool { return key == Place(RecordKey) || key == Place(KeysKey) }):
	// A deleted cluster leaves its backups. One that still has machines has their bindings too.
	case has(IsBackup) && has(func(key string) bool { return key == Cluster{}.Bindings().Key }):
		return flat, err
	}
	return unmarked, err
}

// mark writes those of the private layout's two marks that are not there.
func (f *folder) mark(ctx context.Context) error {
	for _, key := range []string{RecordKey, layoutKey} {
		have, err := readRaw(ctx, f.raw, key)
		if err == nil && string(have.Data) != marker {
			_, err = store.Write(ctx, f.raw, key, []byte(marker), store.If(have.Version))
		}
		if err != nil && !errors.Is(err, store.ErrConflict) {
			return fmt.Errorf("mark the store's layout: %w", err)
		}
	}
	return nil
}

// Viewer reports whether the caller may not read the private objects. It then reads their views: see Revision.View.
func (c Cluster) Viewer(ctx context.Context) (bool, error) {
	if c.folder == nil {
		return false, nil
	}
	found, err := c.folder.layout(ctx)
	return found == viewed, err
}

// Flat reports whether the folder still has the first release's layout, which is the only one that its protokube reads.
func (c Cluster) Flat(ctx context.Context) (bool, error) {
	if c.folder == nil {
		return false, nil
	}
	found, err := c.folder.layout(ctx)
	return found == flat && err == nil, err
}
