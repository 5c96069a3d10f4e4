package asset

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// manifestName carries the format's version, so that each version of nodeup reads only the one that it knows.
const manifestName = "manifest.v1.json"

// manifest lists what was unpacked, by path. It is written last: without it, nothing is installed.
type manifest map[string]fingerprint

// home holds an asset's files and its manifest.
func (f *Fetcher) home(a Asset) string {
	return filepath.Join(f.Dir, "installed", a.SHA256+"-"+a.Name)
}

func (f *Fetcher) files(a Asset) string { return filepath.Join(f.home(a), "files") }

// ProgramDir returns the directory that Install fills with an asset's programs. It touches nothing.
func (f *Fetcher) ProgramDir(a Asset) string { return filepath.Join(f.files(a), a.Dir) }

// Check returns nil if an asset is installed and intact, or else ErrNotInstalled, or ErrDamaged with what differs.
// It writes nothing, and reads no program whose size, mode and times are as Install left them.
func (f *Fetcher) Check(a Asset) error {
	want, err := f.readManifest(a)
	if err != nil {
		return err
	}
	var differences []string
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if how := f.differs(filepath.Join(f.files(a), name), want[name]); how != "" {
			differences = append(differences, name+" "+how)
		}
	}
	if len(differences) > 0 {
		return fmt.Errorf("%w: %s", ErrDamaged, strings.Join(differences, ", "))
	}
	return nil
}

func (f *Fetcher) readManifest(a Asset) (want manifest, _ error) {
	data, err := os.ReadFile(filepath.Join(f.home(a), manifestName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotInstalled
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &want); err != nil || len(want) == 0 {
		return nil, fmt.Errorf("%w: %s is unreadable", ErrDamaged, manifestName)
	}
	return want, nil
}

func (f *Fetcher) differs(path string, want fingerprint) string {
	switch have, err := f.fingerprint(path, want); {
	case errors.Is(err, fs.ErrNotExist):
		return "is missing"
	case err != nil:
		return fmt.Sprintf("is unreadable (%v)", err)
	case have.SHA256 != want.SHA256 || have.Target != want.Target:
		return "was edited"
	case have.Stamp.Mode != want.Stamp.Mode:
		return fmt.Sprintf("has mode %s, not %s", have.Stamp.Mode, want.Stamp.Mode)
	}
	return ""
}

// Install makes ProgramDir(a) hold the programs of a Program or an Archive, and returns it.
// If they were edited, deleted or chmod-ed it puts them back, from what it has kept if that is intact.
// No program is ever seen half written, and one that is intact is left alone.
func (f *Fetcher) Install(ctx context.Context, a Asset) (string, error) {
	if err := f.locked(ctx, a.SHA256, func() error { return f.install(ctx, a) }); err != nil {
		return "", failure("install", a, err)
	}
	return f.ProgramDir(a), nil
}

func (f *Fetcher) install(ctx context.Context, a Asset) error {
	switch {
	case a.Format != Program && a.Format != Archive:
		return fmt.Errorf("%w: format %q holds no programs", ErrInvalid, a.Format)
	case !filepath.IsLocal(a.Name) || a.Name != filepath.Base(a.Name):
		return fmt.Errorf("%w: %q is not a file name", ErrInvalid, a.Name)
	case a.Dir != "" && !filepath.IsLocal(a.Dir):
		return fmt.Errorf("%w: directory %q is outside the archive", ErrInvalid, a.Dir)
	case f.Check(a) == nil:
		return nil
	}
	staging := filepath.Join(f.home(a), "staging")
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(staging) }()
	needsSpare, err := f.stage(ctx, a, staging)
	if err != nil {
		return err
	}
	want, err := f.survey(staging)
	if err != nil {
		return err
	}
	if err := f.place(staging, f.files(a), want); err != nil {
		return err
	}
	if needsSpare {
		_ = linkTree(f.files(a), f.spare(a), want) // Without it, a repair downloads.
	}
	// A file's stamp changes with the number of its names, so those are settled first.
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	return f.writeManifest(a, want)
}

func (f *Fetcher) survey(dir string) (manifest, error) {
	found := manifest{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil {
			path := filepath.Join(dir, name)
			found[name], err = f.fingerprint(path, fingerprint{})
			f.hashed.Delete(path)
		}
		return err
	})
	return found, err
}

// place moves into dir whatever it lacks or holds wrongly. A first install is therefore one rename.
func (f *Fetcher) place(staging, dir string, want manifest) error {
	parentsFirst := slices.SortedFunc(maps.Keys(want), func(a, b string) int {
		return len(filepath.Join(dir, a)) - len(filepath.Join(dir, b))
	})
	for _, name := range parentsFirst {
		from, to := filepath.Join(staging, name), filepath.Join(dir, name)
		if _, err := os.Lstat(from); err != nil || f.differs(to, want[name]) == "" {
			continue // It has moved with its parent, or it is intact.
		}
		if err := replace(from, to, want[name].Stamp.Mode); err != nil {
			return err
		}
	}
	return nil
}

func replace(from, to string, mode fs.FileMode) error {
	if old, err := os.Lstat(to); err == nil {
		if old.IsDir() && mode.IsDir() {
			return os.Chmod(to, mode)
		}
		if old.IsDir() || mode.IsDir() {
			if err := os.RemoveAll(to); err != nil {
				return err
			}
		}
	}
	return rename(from, to)
}

func (f *Fetcher) writeManifest(a Asset, files manifest) error {
	for name, file := range files {
		var err error
		if file.Stamp, err = stampOf(filepath.Join(f.files(a), name)); err != nil {
			return err
		}
		files[name] = file
	}
	data, err := json.Marshal(files)
	if err != nil {
		return err
	}
	// A manifest that a crash tears is unreadable, which only makes the next Install write it again.
	return os.WriteFile(filepath.Join(f.home(a), manifestName), data, 0o644)
}
