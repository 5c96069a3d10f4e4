package asset

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// largeBytes is the size from which an asset's bytes are written only once. What is kept of it for repairs is then a
// second name for each installed file, and not a copy. That undoes a deletion, a replacement and a chmod without a
// mirror. Only a write into the file itself, which Linux refuses for a running program, takes a new download.
const largeBytes = 20 << 20

// spare is the directory with the second names of a large archive's files.
func (f *Fetcher) spare(a Asset) string { return filepath.Join(f.home(a), "spare") }

// stage fills a new directory with an asset's files, in the cheapest way that works.
func (f *Fetcher) stage(ctx context.Context, a Asset, dir string) (needsSpare bool, err error) {
	if _, err := os.Stat(f.Path(a)); err != nil && a.Format == Archive && a.Size >= largeBytes {
		for _, fill := range []func(context.Context, Asset, string) error{f.fromSpare, f.fromMirror} {
			if fill(ctx, a, dir) == nil {
				return true, nil
			}
			if err := os.RemoveAll(dir); err != nil {
				return false, err
			}
		}
	}
	// This way tries every mirror, resumes, and names what is wrong.
	if err := f.fetch(ctx, a); err != nil {
		return false, err
	}
	if info, err := os.Stat(f.Path(a)); err != nil || a.Format != Program || info.Size() < largeBytes || f.linkProgram(a, dir) != nil {
		if err := unpack(a, f.Path(a), dir); err != nil {
			return false, err
		}
	}
	if a.Format == Program { // It is what was verified just now.
		err = f.remember(filepath.Join(dir, a.Name), a.SHA256)
	}
	return false, err
}

func (f *Fetcher) linkProgram(a Asset, dir string) error {
	blob := f.Path(a)
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(blob, 0o755), os.Chtimes(blob, epoch, epoch)); err != nil {
		return err
	}
	return os.Link(blob, filepath.Join(dir, a.Name))
}

func (f *Fetcher) fromSpare(_ context.Context, a Asset, dir string) error {
	want, err := f.readManifest(a)
	if err != nil {
		return err
	}
	for name, file := range want {
		if have, err := f.fingerprint(filepath.Join(f.spare(a), name), file); err != nil || have.SHA256 != file.SHA256 || have.Target != file.Target {
			return ErrDamaged
		}
	}
	return linkTree(f.spare(a), dir, want)
}

// fromMirror unpacks an archive while it comes from its first mirror. Nothing leaves dir unless the digest is right.
func (f *Fetcher) fromMirror(ctx context.Context, a Asset, dir string) error {
	if _, err := os.Stat(f.partialPath(a)); err == nil || len(a.URLs) == 0 {
		return ErrMissing // A download that was cut short is resumed instead.
	}
	target, err := f.resolve(a.URLs[0])
	if err = errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	return f.read(ctx, target, 0, func(_ int, length int64, body io.Reader) error {
		if err := hasRoom(dir, length); err != nil {
			return err
		}
		hash := sha256.New()
		body = io.TeeReader(io.LimitReader(body, a.Size+1), hash)
		if err := unpackFrom(a, body, dir); err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, body); err != nil || hex.EncodeToString(hash.Sum(nil)) == a.SHA256 {
			return err
		}
		return ErrDigest
	})
}

// linkTree makes the directory to anew, with the manifest's files of from under second names, and with its modes.
func linkTree(from, to string, files manifest) error {
	if err := errors.Join(os.RemoveAll(to), os.Mkdir(to, 0o755)); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) { // parents first
		path, mode := filepath.Join(to, name), files[name].Stamp.Mode
		var err error
		if mode.IsDir() {
			err = os.MkdirAll(path, 0o755)
		} else if err = os.Link(filepath.Join(from, name), path); err == nil && mode.Type() != fs.ModeSymlink {
			err = os.Chmod(path, mode)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
