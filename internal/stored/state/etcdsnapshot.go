package state

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/klauspost/compress/gzip"

	"github.com/keelson/keelson/internal/stored/store"
)

// chunk is how much goes to the store, or comes from it, at a time. gzip itself writes some 250 bytes a call,
// and each call would be a switch of goroutines and a system call.
const chunk = 256 << 10

// ErrDamagedBackup means that a backup was read, and is not what was written.
var ErrDamagedBackup = errors.New("damaged")

// Write streams a snapshot from etcd into the store, compressed, reads it back, and only then describes it.
// The caller sets the description's ID, reason, etcd version and revision.
func (b Backups) Write(ctx context.Context, backup Backup, snapshot io.Reader) (*Backup, error) {
	key := backup.ID.String() + snapshotSuffix
	stored := &digester{Hash: sha256.New()}
	r, w := io.Pipe()
	compressed := make(chan struct{})
	go func() {
		defer close(compressed)
		w.CloseWithError(compress(io.MultiWriter(stored, w), snapshot))
	}()
	_, err := b.store.Put(ctx, key, r, store.Condition{Absent: true})
	r.Close()
	<-compressed
	if err != nil {
		return nil, fmt.Errorf("write backup %s of etcd %s: %w", backup.ID, b.Etcd, err)
	}
	backup.Version, backup.UID, backup.Etcd = Format, b.UID, b.Etcd
	backup.Size, backup.SHA256 = stored.size, hex.EncodeToString(stored.Sum(nil))
	if err := b.measure(ctx, &backup); err != nil {
		return nil, errors.Join(err, b.store.Delete(ctx, key))
	}
	if _, err := b.description(backup.ID).Put(ctx, &backup, store.Condition{}); err != nil {
		return nil, fmt.Errorf("describe backup %s of etcd %s: %w", backup.ID, b.Etcd, err)
	}
	return &backup, nil
}

// measure reads a backup through, and sets its DatabaseSize.
func (b Backups) measure(ctx context.Context, backup *Backup) error {
	var size counter
	err := b.Read(ctx, backup, &size)
	backup.DatabaseSize = int64(size)
	return err
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

func compress(dst io.Writer, snapshot io.Reader) error {
	buffered := bufio.NewWriterSize(dst, chunk)
	z, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // the level is valid
	if _, err := io.Copy(z, snapshot); err != nil {
		return fmt.Errorf("read snapshot: %w", err)
	}
	return cmp.Or(z.Close(), buffered.Flush())
}

// Read streams a backup's snapshot to dst, uncompressed. Unless it returns nil, what it wrote is worthless.
// It checks the stored bytes against the description, and the snapshot against the digest that etcd appended to it.
func (b Backups) Read(ctx context.Context, backup *Backup, dst io.Writer) error {
	return b.about(backup, b.read(ctx, backup, io.Discard, dst))
}

// ReadCompressed is Read, but gives dst the gzip stream as it is stored. It also checks that this expands to DatabaseSize.
func (b Backups) ReadCompressed(ctx context.Context, backup *Backup, dst io.Writer) error {
	var size counter
	err := b.read(ctx, backup, dst, &size)
	if err == nil && int64(size) != backup.DatabaseSize {
		err = fmt.Errorf("%w: its snapshot has %d bytes, and had %d when written", ErrDamagedBackup, size, backup.DatabaseSize)
	}
	return b.about(backup, err)
}

func (b Backups) about(backup *Backup, err error) error {
	if err != nil {
		return fmt.Errorf("backup %s of etcd %s: %w", backup.ID, b.Etcd, err)
	}
	return nil
}

func (b Backups) read(ctx context.Context, backup *Backup, compressed, dst io.Writer) error {
	body, _, err := b.store.Get(ctx, backup.ID.String()+snapshotSuffix)
	if err != nil {
		return err
	}
	defer body.Close()
	stored := &digester{Hash: sha256.New()}
	snapshot := &trailer{body: sha256.New()}
	ends := &endpoints{r: io.TeeReader(body, io.MultiWriter(stored, compressed)), w: io.MultiWriter(snapshot, dst)}
	z, err := gzip.NewReader(bufio.NewReaderSize(ends, chunk))
	if err == nil {
		_, err = io.Copy(ends, z) //nolint:gosec // it is streamed, and only the control plane writes backups
	}
	switch {
	case ends.err != nil:
		return ends.err
	case err != nil:
		return fmt.Errorf("%w: %w", ErrDamagedBackup, err)
	case hex.EncodeToString(stored.Sum(nil)) != backup.SHA256:
		return fmt.Errorf("%w: its SHA-256 is %x, and was %s when written", ErrDamagedBackup, stored.Sum(nil), backup.SHA256)
	case !snapshot.matches():
		return errSnapshotDigest
	}
	return nil
}

// VerifySnapshot reads an uncompressed snapshot through, and checks it against the digest that etcd appended to it.
func VerifySnapshot(r io.Reader) error {
	snapshot := &trailer{body: sha256.New()}
	if _, err := io.Copy(snapshot, r); err != nil {
		return err
	}
	if !snapshot.matches() {
		return errSnapshotDigest
	}
	return nil
}

var errSnapshotDigest = fmt.Errorf("%w: the snapshot does not match etcd's own digest", ErrDamagedBackup)

func (t *trailer) matches() bool { return bytes.Equal(t.tail, t.body.Sum(nil)) }

// digester hashes and counts.
type digester struct {
	hash.Hash
	size int64
}

func (d *digester) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	return d.Hash.Write(p)
}

// trailer hashes all but the last 32 bytes of a stream, which it keeps.
type trailer struct {
	body hash.Hash
	tail []byte
}

func (t *trailer) Write(p []byte) (int, error) {
	t.tail = append(t.tail, p...)
	if n := len(t.tail) - sha256.Size; n > 0 {
		t.body.Write(t.tail[:n])
		t.tail = append(t.tail[:0], t.tail[n:]...)
	}
	return len(p), nil
}

// endpoints remembers a failure of the store or of the destination, which is not damage to the backup.
type endpoints struct {
	r   io.Reader
	w   io.Writer
	err error
}

func (e *endpoints) Read(p []byte) (int, error) {
	n, err := e.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		e.err = err
	}
	return n, err
}

func (e *endpoints) Write(p []byte) (int, error) {
	n, err := e.w.Write(p)
	if err != nil {
		e.err = err
	}
	return n, err
}
