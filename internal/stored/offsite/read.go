package offsite

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
	"github.com/klauspost/compress/gzip"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/versioned"
)

// Read decrypts a copy, and gives use its contents and its snapshot. It returns nil only if the copy was whole to its end.
func Read(ctx context.Context, from store.Store, c Copy, identities []age.Identity, use func(*Contents, io.Reader) error) error {
	if err := read(ctx, from, c, identities, use); err != nil {
		return fmt.Errorf("copy %s: %w", c.ID, err)
	}
	return nil
}

func read(ctx context.Context, from store.Store, c Copy, identities []age.Identity, use func(*Contents, io.Reader) error) error {
	body, _, err := from.Get(ctx, c.Key())
	if err != nil {
		return err
	}
	defer body.Close()
	decrypted, err := age.Decrypt(body, identities...)
	if _, other := errors.AsType[*age.NoIdentityMatchError](err); other {
		return errors.New("it is not encrypted to any of these identities")
	} else if err != nil {
		return err
	}
	uncompressed, err := gzip.NewReader(decrypted)
	if err != nil {
		return err
	}
	archive := tar.NewReader(uncompressed)
	contents, err := readContents(archive, c)
	if err != nil {
		return err
	}
	if err := next(archive, snapshotName, contents.Backup.DatabaseSize); err != nil {
		return err
	}
	if err := use(contents, archive); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, uncompressed) //nolint:gosec // It is streamed.
	return err
}

func next(archive *tar.Reader, name string, limit int64) error {
	header, err := archive.Next()
	switch {
	case err != nil:
		return fmt.Errorf("read %s: %w", name, err)
	case header.Name != name:
		return fmt.Errorf("it has %.80q in the place of %s", header.Name, name)
	case header.Size > limit:
		return fmt.Errorf("%s is larger than %d bytes", name, limit)
	}
	return nil
}

func readContents(archive *tar.Reader, c Copy) (*Contents, error) {
	if err := next(archive, contentsName, store.MaxRead); err != nil {
		return nil, err
	}
	contents := new(Contents)
	data, err := io.ReadAll(archive)
	if err == nil {
		err = versioned.Decode(data, format, contents)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", contentsName, err)
	}
	if b := contents.Backup; contents.Cluster != c.Cluster || b.UID != c.UID || b.ID.Compare(c.ID) != 0 || b.Etcd != Etcd {
		return nil, fmt.Errorf("it was renamed: it holds backup %s of %.300q, UID %.40q", b.ID, contents.Cluster, b.UID)
	}
	if contents.Keys == nil || contents.Secrets == nil {
		return nil, errors.New("it lacks the cluster's keys")
	}
	for _, keyset := range pki.Keysets() {
		if len(contents.Keys.Sets[keyset]) == 0 || contents.Keys.Primary(keyset).Key == "" {
			return nil, fmt.Errorf("it lacks the key of %s", keyset)
		}
	}
	return contents, nil
}
