package asset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"strings"
	"time"
)

// readSize takes all that a fast mirror has sent in one call, for a fifth less processor time than io.Copy's 32 KiB.
const readSize = 512 << 10

var (
	errStalled = errors.New("stalled")
	errNoRange = errors.New("cannot resume")
)

// download completes the partial file from one mirror, and verifies it.
func (f *Fetcher) download(ctx context.Context, a Asset, target *url.URL, partial *partial) error {
	// Bytes kept from before may be the wrong ones, so the mirror is blamed only for a download that was all its own.
	inherited := partial.size > 0
	furthest := partial.size
	for partial.size == 0 || partial.digest() != a.SHA256 {
		err := f.get(ctx, target, partial, cmp.Or(a.Size, maxBytes))
		if err == nil {
			if partial.digest() == a.SHA256 {
				break
			}
			err = fmt.Errorf("%w: got %s, want %s", ErrDigest, partial.digest(), a.SHA256)
		}
		switch {
		case errors.Is(err, ErrDigest), errors.Is(err, errNoRange):
			if resetErr := partial.reset(); resetErr != nil || !inherited {
				return cmp.Or(resetErr, err)
			}
			inherited, furthest = false, 0
		case errors.Is(err, errStalled), isFull(err), partial.size <= furthest:
			return err
		default: // The connection broke, but it got further than before.
			furthest = partial.size
		}
	}
	return nil
}

// get makes one request, and appends the answer to the partial file.
func (f *Fetcher) get(ctx context.Context, target *url.URL, partial *partial, limit int64) error {
	return f.read(ctx, target, partial.size, func(status int, length int64, body io.Reader) error {
		if status == http.StatusOK {
			if err := partial.reset(); err != nil {
				return err
			}
		}
		if length <= limit { // A longer answer is the mirror's fault, not the disk's.
			if err := hasRoom(partial.file.Name(), length); err != nil {
				return err
			}
		}
		if _, err := io.CopyBuffer(partial, io.LimitReader(body, limit-partial.size+1), make([]byte, readSize)); err != nil {
			return err
		}
		if partial.size > limit {
			return fmt.Errorf("%w: the file is longer than %d bytes", ErrDigest, limit)
		}
		return nil
	})
}

// read asks for a file from an offset on, and passes on an answer that has content.
func (f *Fetcher) read(ctx context.Context, target *url.URL, offset int64, use func(status int, length int64, body io.Reader) error) (err error) {
	idle := cmp.Or(f.IdleTimeout, defaultIdleTimeout)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(idle, func() { cancel(fmt.Errorf("%w: nothing received for %s", errStalled, idle)) })
	defer timer.Stop()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()

	resp, err := f.request(ctx, target, offset)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	switch resp.StatusCode {
	case http.StatusOK, http.StatusPartialContent:
		return use(resp.StatusCode, resp.ContentLength, watchedReader{resp.Body, timer, idle})
	case http.StatusRequestedRangeNotSatisfiable:
		return fmt.Errorf("%w: HTTP %s", errNoRange, resp.Status)
	case http.StatusNotFound, http.StatusGone:
		return fmt.Errorf("%w (HTTP %d)", ErrMissing, resp.StatusCode)
	default:
		return fmt.Errorf("HTTP %s", resp.Status)
	}
}

func (f *Fetcher) request(ctx context.Context, target *url.URL, offset int64) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	// Otherwise the client would unzip a .tar.gz that a server labels as gzip-encoded.
	req.Header.Set("Accept-Encoding", "identity")
	if offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	client := *cmp.Or(f.Client, http.DefaultClient)
	client.Transport = authorizer{f, cmp.Or(client.Transport, http.DefaultTransport)}
	resp, err := client.Do(req)
	if urlErr := (*url.Error)(nil); errors.As(err, &urlErr) {
		return nil, urlErr.Err // The caller names the mirror, without its secrets.
	}
	return resp, err
}

// watchedReader runs a timer while it waits for bytes, so that a slow disk is not taken for a stalled mirror.
type watchedReader struct {
	body  io.Reader
	timer *time.Timer
	idle  time.Duration
}

func (r watchedReader) Read(p []byte) (int, error) {
	r.timer.Reset(r.idle)
	defer r.timer.Stop()
	return r.body.Read(p)
}

// authorizer adds credentials below the client, so that a redirect cannot carry them out of the store.
type authorizer struct {
	fetcher *Fetcher
	next    http.RoundTripper
}

func (a authorizer) RoundTrip(req *http.Request) (*http.Response, error) {
	if a.fetcher.Authorize != nil && a.fetcher.underBase(req.URL) {
		req = req.Clone(req.Context())
		if err := a.fetcher.Authorize(req); err != nil {
			return nil, fmt.Errorf("authorize: %w", err)
		}
	}
	return a.next.RoundTrip(req)
}

func (f *Fetcher) underBase(u *url.URL) bool {
	base, err := url.Parse(f.BaseURL)
	return err == nil && u.Scheme == base.Scheme && u.Host == base.Host &&
		strings.HasPrefix(path.Clean(u.Path), strings.TrimSuffix(base.Path, "/")+"/")
}

func (f *Fetcher) resolve(mirror string) (*url.URL, error) {
	u, err := url.Parse(mirror)
	if err != nil {
		return nil, fmt.Errorf("a mirror is not a URL: %w", errors.Unwrap(err))
	}
	if u.Scheme != "" {
		return u, nil
	}
	base, err := url.Parse(f.BaseURL)
	if err != nil || base.Host == "" {
		return nil, fmt.Errorf("%s: a relative URL, and the store's assets URL is not known", redact(u))
	}
	if !filepath.IsLocal(u.Path) {
		return nil, fmt.Errorf("%s: not under the store's assets prefix", redact(u))
	}
	return base.JoinPath(u.EscapedPath()), nil
}

// redact drops the parts of a URL that may hold a password or a signature.
func redact(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}
