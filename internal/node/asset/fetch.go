package asset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/release/cache"
)

// Limits, far above any real asset: the largest release archives are under 200 MB and hold a few dozen files.
const (
	maxBytes   = 4 << 30 // of a download, and of what an archive unpacks to
	maxEntries = 10_000
)

const defaultIdleTimeout = 30 * time.Second

var digestPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Fetcher downloads and installs assets under one directory. It is safe for concurrent use, also by
// several processes, and any of them may be killed at any point. It must not be copied once used.
type Fetcher struct {
	// Dir holds verified downloads in cache.Blobs(Dir), and installed programs.
	Dir string
	// BaseURL is the store's assets prefix, against which URLs without a scheme are resolved.
	BaseURL string
	// Authorize, if set, adds credentials to each request for a URL under BaseURL, and to no other.
	Authorize func(*http.Request) error
	// Client makes the requests; set a proxy on its transport. Nil means http.DefaultClient.
	Client *http.Client
	// IdleTimeout is how long a mirror may send nothing before it is left. Zero means 30 seconds.
	IdleTimeout time.Duration

	hashed sync.Map // path to the fingerprint from when this Fetcher last hashed it
}

// Path returns where Fetch puts an asset. It touches nothing.
func (f *Fetcher) Path(a Asset) string { return filepath.Join(cache.Blobs(f.Dir), a.SHA256) }

func (f *Fetcher) partialPath(a Asset) string { return filepath.Join(f.Dir, "partial", a.SHA256) }

// Fetch returns the path of a file with the asset's digest, downloading it if there is none.
// A download that was cut short continues where it stopped, from whichever mirror answers.
func (f *Fetcher) Fetch(ctx context.Context, a Asset) (string, error) {
	if err := f.locked(ctx, a.SHA256, func() error { return f.fetch(ctx, a) }); err != nil {
		return "", failure("fetch", a, err)
	}
	return f.Path(a), nil
}

func (f *Fetcher) locked(ctx context.Context, digest string, do func() error) error {
	if !digestPattern.MatchString(digest) {
		return fmt.Errorf("%w: %q is not a SHA-256 digest in lower-case hex", ErrInvalid, digest)
	}
	unlock, err := cache.Lock(ctx, f.Dir, digest, nil)
	if err != nil {
		return err
	}
	defer unlock()
	return do()
}

func (f *Fetcher) fetch(ctx context.Context, a Asset) error {
	switch have, err := f.fingerprint(f.Path(a), fingerprint{}); {
	case err == nil && have.SHA256 == a.SHA256:
		return nil
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case len(a.URLs) == 0:
		return fmt.Errorf("%w in %s, and it has no URL", ErrMissing, cache.Blobs(f.Dir))
	}
	partial, err := openPartial(f.partialPath(a))
	if err != nil {
		return err
	}
	defer partial.close()
	if err := f.tryMirrors(ctx, a, partial); err != nil {
		return err
	}
	if err := partial.commit(f.Path(a)); err != nil {
		return err
	}
	return f.remember(f.Path(a), a.SHA256)
}

func (f *Fetcher) tryMirrors(ctx context.Context, a Asset, partial *partial) error {
	var reasons mirrorErrors
	for _, mirror := range a.URLs {
		target, err := f.resolve(mirror)
		if err != nil {
			reasons = append(reasons, err)
			continue
		}
		switch err := f.download(ctx, a, target, partial); {
		case err == nil:
			return nil
		case isFull(err):
			// Give the space back to what is already running.
			return errors.Join(err, partial.reset())
		case ctx.Err() != nil:
			return context.Cause(ctx)
		default:
			reasons = append(reasons, fmt.Errorf("%s: %w", redact(target), err))
		}
	}
	return reasons
}

// Prune removes the downloads and installed programs of every digest that is not in keep.
// The caller lists each asset that is in use or being fetched, those of its last good config too.
func (f *Fetcher) Prune(ctx context.Context, keep []Asset) error {
	wanted := map[string]bool{}
	for _, a := range keep {
		wanted[a.SHA256] = true
	}
	var errs []error
	for _, dir := range []string{filepath.Join(f.Dir, "installed"), filepath.Join(f.Dir, "partial"), cache.Blobs(f.Dir)} {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("prune assets: %w", err)
		}
		for _, entry := range entries {
			digest := entry.Name()[:min(len(entry.Name()), 64)]
			if wanted[digest] || !digestPattern.MatchString(digest) {
				continue
			}
			errs = append(errs, f.locked(ctx, digest, func() error { return os.RemoveAll(filepath.Join(dir, entry.Name())) }))
		}
	}
	return errors.Join(errs...)
}
