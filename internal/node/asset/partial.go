package asset

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

// partial is a download in progress, with the digest of what it holds so far.
type partial struct {
	file *os.File
	hash hash.Hash
	size int64
}

func openPartial(path string) (*partial, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	p := &partial{file: file, hash: sha256.New()}
	if p.size, err = io.Copy(p.hash, file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return p, nil
}

func (p *partial) Write(data []byte) (int, error) {
	n, err := p.file.Write(data)
	p.hash.Write(data[:n])
	p.size += int64(n)
	return n, err
}

// hasRoom refuses what cannot fit, or each retry would fill the disk for a moment under all that runs.
func hasRoom(path string, more int64) error {
	var disk syscall.Statfs_t
	if more <= 0 || syscall.Statfs(path, &disk) != nil || disk.Blocks == 0 {
		return nil //nolint:nilerr // The write will tell.
	}
	if free := disk.Bavail * uint64(disk.Bsize); uint64(more) > free {
		return fmt.Errorf("%w for %d bytes, with %d free", syscall.ENOSPC, more, free)
	}
	return nil
}

func (p *partial) digest() string { return hex.EncodeToString(p.hash.Sum(nil)) }

func (p *partial) reset() error {
	if p.size == 0 {
		return nil // ext4 writes out a file that was ever truncated as soon as it is closed.
	}
	p.hash.Reset()
	p.size = 0
	return p.file.Truncate(0)
}

func (p *partial) commit(path string) error {
	if err := p.file.Sync(); err != nil {
		return err
	}
	if err := os.Chtimes(p.file.Name(), epoch, epoch); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return rename(p.file.Name(), path)
}

// close keeps what was received for the next try.
func (p *partial) close() { _ = p.file.Close() }

// rename moves a file durably.
func rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
