package offsite

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/gzip"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/stored/pins"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
)

// A copy is a tar file with these two entries, gzipped and then encrypted. A gzip file may be a series of streams,
// so the snapshot's part is the backup as it is stored, and is not compressed a second time.
const (
	contentsName = "cluster.json"
	snapshotName = "snapshot.db"

	format   = 1
	tarBlock = 512
)

// Contents is all that a copy holds beside etcd's snapshot.
type Contents struct {
	Version int          `json:"version"`
	Cluster string       `json:"cluster"`
	Backup  state.Backup `json:"backup"`
	// Documents is the published spec as the user wrote it. The next fields are what the cluster ran with.
	Documents         string   `json:"documents"`
	KubernetesVersion string   `json:"kubernetesVersion"`
	PodCIDR           string   `json:"podCIDR"`
	ServiceCIDR       string   `json:"serviceCIDR"`
	FileRepository    string   `json:"fileRepository,omitempty"`
	Pins              pins.Set `json:"pins"`

	// Files holds, by digest, the stored files of the spec's addons.
	Files map[string][]byte `json:"files,omitempty"`

	Keys    *pki.Keys      `json:"keys"`
	Secrets *state.Secrets `json:"secrets"`
	// Users has no version if the cluster never had one.
	Users state.Users `json:"users,omitzero"`
}

// Gather reads from a cluster's store what goes with one of its backups.
// The keys are read after the backup was taken, so they include all that it was written with.
func Gather(ctx context.Context, from state.Cluster, published *state.Revision, backup *state.Backup) (_ *Contents, err error) {
	s := &published.Cluster.Spec
	c := &Contents{
		Version: format, Cluster: published.Cluster.Metadata.Name, Backup: *backup, Documents: published.Documents,
		KubernetesVersion: s.KubernetesVersion, PodCIDR: s.PodCIDR, ServiceCIDR: s.ServiceClusterIPRange, FileRepository: s.Assets.FileRepository,
	}
	if published.Pins != nil {
		c.Pins = *published.Pins
	}
	if c.Files, err = filesOf(ctx, from, published); err != nil {
		return nil, err
	}
	if c.Keys, _, err = from.Keys().Get(ctx); err != nil {
		return nil, err
	}
	if c.Secrets, _, err = from.Secrets().Get(ctx); err != nil {
		return nil, err
	}
	users, _, err := from.Users().GetOrZero(ctx)
	if err != nil {
		return nil, err
	}
	c.Users = *users
	return c, nil
}

// filesOf leaves out what the store has lost: a copy without it is better than none, and a rebuild can be given the files.
func filesOf(ctx context.Context, from state.Cluster, published *state.Revision) (map[string][]byte, error) {
	files := map[string][]byte{}
	for _, addon := range published.Cluster.Spec.Addons {
		if _, sum, stored := strings.Cut(addon.Digest, ":"); stored {
			data, _, err := store.Read(ctx, from.Store, state.FilesPrefix+sum)
			if err == nil {
				files[addon.Digest] = data
			} else if !errors.Is(err, store.ErrNotFound) {
				return nil, err
			}
		}
	}
	return files, nil
}

// Write copies a backup from a cluster's store to another, with what Gather finds. A damaged backup leaves no copy.
func Write(ctx context.Context, to store.Store, recipients []age.Recipient, from state.Cluster, published *state.Revision, backup *state.Backup) (Copy, error) {
	c := Copy{Cluster: published.Cluster.Metadata.Name, UID: backup.UID, ID: backup.ID}
	backups := from.Backups(backup.UID, backup.Etcd)
	var err error
	if backup.DatabaseSize == 0 { // The first release did not note it.
		if backup, err = backups.Verify(ctx, backup.ID); err != nil {
			return c, err
		}
	}
	contents, err := Gather(ctx, from, published, backup)
	if err != nil {
		return c, err
	}
	r, w := io.Pipe()
	sent, sealed := &counter{w: w}, make(chan struct{})
	go func() {
		defer close(sealed)
		w.CloseWithError(seal(sent, recipients, contents, func(w io.Writer) error { return backups.ReadCompressed(ctx, backup, w) }))
	}()
	_, err = to.Put(ctx, c.Key(), r, store.Condition{})
	r.Close()
	if <-sealed; err != nil {
		return c, err
	}
	// It cannot be read back without an identity.
	c.Size = sent.size
	entries, err := to.List(ctx, c.Key())
	if err == nil && !slices.ContainsFunc(entries, func(e store.Entry) bool { return e.Key == c.Key() && e.Size == c.Size }) {
		err = fmt.Errorf("the store does not list %s with the %d bytes that it was sent", c.Key(), c.Size)
	}
	return c, err
}

func seal(w io.Writer, recipients []age.Recipient, contents *Contents, gzippedSnapshot func(io.Writer) error) error {
	data, err := json.Marshal(contents)
	if err != nil {
		return err
	}
	if len(data) > store.MaxRead {
		return fmt.Errorf("the spec and its addons' files are larger than the limit of %d MiB", store.MaxRead>>20)
	}
	encrypted, err := age.Encrypt(w, recipients...)
	if err != nil {
		return err
	}
	compressed, _ := gzip.NewWriterLevel(encrypted, gzip.BestSpeed) // the level is valid
	archive := tar.NewWriter(compressed)
	begin := func(name string, size int64) error {
		return archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: contents.Backup.ID.Time.Truncate(time.Second)})
	}
	if err := begin(contentsName, int64(len(data))); err != nil {
		return err
	}
	if _, err := archive.Write(data); err != nil {
		return err
	}
	if err := begin(snapshotName, contents.Backup.DatabaseSize); err != nil {
		return err
	}
	if err := compressed.Close(); err != nil {
		return err
	}
	if err := gzippedSnapshot(encrypted); err != nil {
		return err
	}
	// The tar writer has not seen the snapshot, and so cannot end the file: zeros fill the last block, and two more.
	compressed.Reset(encrypted)
	_, err = compressed.Write(make([]byte, -contents.Backup.DatabaseSize&(tarBlock-1)+2*tarBlock))
	return cmp.Or(err, compressed.Close(), encrypted.Close())
}

type counter struct {
	w    io.Writer
	size int64
}

func (c *counter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.size += int64(n)
	return n, err
}
