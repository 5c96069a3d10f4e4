package asset

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/gzip"
)

// unpack writes the contents of an asset's file into a new directory.
func unpack(a Asset, path, dir string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return unpackFrom(a, file, dir)
}

func unpackFrom(a Asset, file io.Reader, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if a.Format == Program {
		return writeFile(root, a.Name, 0o755, file)
	}
	if err := extract(root, file); err != nil {
		return err
	}
	if info, err := root.Stat(filepath.Clean(a.Dir)); err != nil || !info.IsDir() {
		return fmt.Errorf("%w: the archive has no directory %q", ErrInvalid, a.Dir)
	}
	return nil
}

func extract(root *os.Root, file io.Reader) error {
	buffered := bufio.NewReaderSize(file, readSize)
	file = buffered
	if magic, _ := buffered.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		var err error
		if file, err = gzip.NewReader(buffered); err != nil {
			return fmt.Errorf("%w: read the archive: %w", ErrInvalid, err)
		}
	}
	archive := tar.NewReader(file)
	var total int64
	for entries := 1; ; entries++ {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && entries > 1:
			return nil
		case err != nil:
			return fmt.Errorf("%w: read the archive: %w", ErrInvalid, err)
		case entries > maxEntries:
			return fmt.Errorf("%w: the archive has more than %d entries", ErrInvalid, maxEntries)
		case header.Size > maxBytes-total:
			return fmt.Errorf("%w: the archive unpacks to more than %d GiB", ErrInvalid, maxBytes>>30)
		}
		total += header.Size
		if err := extractEntry(root, header, archive); err != nil {
			return fmt.Errorf("archive entry %q: %w", header.Name, err)
		}
	}
}

// extractEntry keeps neither owners nor special mode bits. The root confines writes; the checks on
// names also keep a link from leading whoever runs a program to one outside the archive.
func extractEntry(root *os.Root, header *tar.Header, content io.Reader) error {
	name := filepath.Clean(header.Name)
	if !filepath.IsLocal(name) {
		return fmt.Errorf("%w: it is outside the archive", ErrInvalid)
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeXGlobalHeader:
		return nil
	case tar.TypeDir:
		return root.MkdirAll(name, 0o755)
	case tar.TypeReg:
		mode := fs.FileMode(0o644)
		if header.Mode&0o111 != 0 {
			mode = 0o755
		}
		return writeFile(root, name, mode, content)
	case tar.TypeLink:
		if filepath.IsLocal(header.Linkname) {
			return root.Link(header.Linkname, name)
		}
	case tar.TypeSymlink:
		if !filepath.IsAbs(header.Linkname) && filepath.IsLocal(filepath.Join(filepath.Dir(name), header.Linkname)) {
			return root.Symlink(header.Linkname, name)
		}
	default:
		return fmt.Errorf("%w: it is not a file, a directory or a link", ErrInvalid)
	}
	return fmt.Errorf("%w: it links to %q, outside the archive", ErrInvalid, header.Linkname)
}

func writeFile(root *os.Root, name string, mode fs.FileMode, content io.Reader) error {
	file, err := root.OpenFile(name, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	if _, err := io.CopyBuffer(struct{ io.Writer }{file}, content, make([]byte, readSize/2)); err != nil {
		return errors.Join(err, file.Close())
	}
	return errors.Join(file.Chmod(mode), root.Chtimes(name, epoch, epoch), file.Sync(), file.Close())
}
