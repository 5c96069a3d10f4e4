// Package dump gathers what explains a machine into an archive that holds no secret. It needs nothing to be running.
package dump

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/host"
	"github.com/keelson/keelson/nodeup/internal/record"
	"github.com/keelson/keelson/nodeup/internal/redact"
)

// The default budgets of each file.
const (
	DefaultFileBytes = 2 << 20
	DefaultFileTime  = 5 * time.Second
)

const (
	indexName    = "index.json"
	indexVersion = 1
	parallel     = 4
)

// Options say what to gather.
type Options struct {
	Host *host.Host
	// Status writes the running agent's status, and Declared lists the files that the config declares.
	Status   func(ctx context.Context, w io.Writer) error
	Declared func(ctx context.Context) ([]host.File, error)
	// FileBytes and FileTime are each file's budgets. Of a longer file the end is kept.
	FileBytes int
	FileTime  time.Duration
}

// Index is the archive's last file.
type Index struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Files   []Entry   `json:"files"`
}

// Entry is one file that the dump has, has in part, or lacks.
type Entry struct {
	Name string `json:"name"`
	Size int    `json:"size"`
	// Cut says why the file is not whole, and Missed why it is absent.
	Cut    string `json:"cut,omitempty"`
	Missed string `json:"missed,omitempty"`
}

// source is one file of the dump.
type source struct {
	name  string
	write func(ctx context.Context, w io.Writer) error
}

// Write writes a gzipped tar file. Shortly before the context's deadline it stops gathering, so that
// the archive and its index are still whole.
func Write(ctx context.Context, w io.Writer, o Options) (Index, error) {
	o.FileBytes, o.FileTime = cmp.Or(o.FileBytes, DefaultFileBytes), cmp.Or(o.FileTime, DefaultFileTime)
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*4/5)
		defer cancel()
	}
	var saved record.Record
	store, err := record.Open(o.Host)
	if err == nil {
		saved = store.Get()
	}
	redactor, sources := redact.New(o.Host, saved), o.sources(ctx, saved, err)

	zip, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
	archive, index := tar.NewWriter(zip), Index{Version: indexVersion, Time: o.Host.Now()}
	add := func(name, content string) error {
		err := archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content)), Mode: 0o600, ModTime: index.Time})
		if err == nil {
			_, err = io.WriteString(archive, content)
		}
		return err
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, s := range sources {
		group.Go(func() error {
			content, entry := o.gather(ctx, s)
			content, entry.Cut, entry.Missed = redactor.Text(content), redactor.Text(entry.Cut), redactor.Text(entry.Missed)
			entry.Size = len(content)
			mu.Lock()
			defer mu.Unlock()
			if index.Files = append(index.Files, entry); entry.Missed != "" {
				return nil
			}
			return add(entry.Name, content)
		})
	}
	if err := group.Wait(); err != nil {
		return index, fmt.Errorf("write the dump: %w", err)
	}
	slices.SortFunc(index.Files, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	data, err := json.MarshalIndent(index, "", "  ")
	return index, errors.Join(err, add(indexName, string(data)+"\n"), archive.Close(), zip.Close())
}

// gather leaves a source behind that outlasts its time, as one on a dead mount does.
func (o Options) gather(ctx context.Context, s source) (string, Entry) {
	entry := Entry{Name: s.name}
	if ctx.Err() != nil {
		entry.Missed = "the dump's time was up"
		return "", entry
	}
	ctx, cancel := context.WithTimeout(ctx, o.FileTime)
	defer cancel()
	out, done := &tail{limit: o.FileBytes}, make(chan error, 1)
	go func() { done <- s.write(ctx, out) }()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		err = errors.New("its time was up")
	}
	content, cut := out.end(ctx.Err() != nil)
	switch {
	case err != nil && content == "":
		entry.Missed = err.Error()
	case err != nil:
		entry.Cut = err.Error()
	case cut:
		entry.Cut = fmt.Sprintf("only the last %d bytes are kept", o.FileBytes)
	}
	return content, entry
}

// tail keeps the end of what is written.
type tail struct {
	limit int

	mu   sync.Mutex
	data []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.data = append(t.data, p...); len(t.data) > 2*t.limit {
		t.data = append(t.data[:0], t.data[len(t.data)-t.limit-1:]...)
	}
	return len(p), nil
}

// end returns whole lines only, because the part of a secret that a cut leaves would not be recognised.
func (t *tail) end(interrupted bool) (content string, cut bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	data := t.data
	if cut = len(data) > t.limit; cut {
		_, data, _ = bytes.Cut(data[len(data)-t.limit-1:], []byte("\n"))
	}
	if interrupted {
		data = data[:bytes.LastIndexByte(data, '\n')+1]
	}
	return string(data), cut
}
