package asset

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
)

// largeAsset returns one whose program "tool" has the content, and the bytes that a mirror serves for it.
func largeAsset(t *testing.T, format Format, content []byte) (Asset, []byte) {
	if format == Archive {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		must(t, w.WriteHeader(&tar.Header{Name: "tool", Mode: 0o755, Size: int64(len(content))}))
		_, err := w.Write(content)
		must(t, errors.Join(err, w.WriteHeader(&tar.Header{Name: "alias", Typeflag: tar.TypeSymlink, Linkname: "tool"}), w.Close()))
		content = archive.Bytes()
	}
	a := describe(content)
	a.Name, a.Format, a.Size = "tool", format, int64(len(content))
	return a, content
}

func bytesOnDisk(t *testing.T, dir string) (total int64) {
	seen := map[uint64]bool{}
	must(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if inode := info.Sys().(*syscall.Stat_t).Ino; !seen[inode] {
			seen[inode], total = true, total+info.Size()
		}
		return err
	}))
	return total
}

func TestALargeAssetIsWrittenOnceAndStillRepaired(t *testing.T) {
	content := bytes.Repeat([]byte("x"), largeBytes)
	for _, format := range []Format{Program, Archive} {
		a, served := largeAsset(t, format, content)
		var downloads atomic.Int32
		a.URLs = []string{mirror(t, func(w http.ResponseWriter, r *http.Request) { downloads.Add(1); serving(served)(w, r) })}
		f := &Fetcher{Dir: t.TempDir()}
		tool := filepath.Join(f.ProgramDir(a), "tool")
		for _, c := range []struct {
			name      string
			damage    func() error
			downloads int32
		}{
			{"a first install", func() error { return nil }, 1},
			{"a deletion", func() error { return os.Remove(tool) }, 1},
			{"a replacement", func() error { return errors.Join(os.Remove(tool), os.WriteFile(tool, []byte("other"), 0o755)) }, 1},
			{"a chmod", func() error { return os.Chmod(tool, 0o600) }, 1},
			{"the whole directory", func() error { return os.RemoveAll(f.ProgramDir(a)) }, 1},
			{"a write into the file", func() error { return os.WriteFile(tool, []byte("other"), 0o755) }, 2},
			{"a deletion after that", func() error { return os.Remove(tool) }, 2},
		} {
			must(t, c.damage())
			if f.Check(a) == nil {
				t.Errorf("%s, %s: it passes the check", format, c.name)
			}
			_, err := f.Install(t.Context(), a)
			must(t, errors.Join(err, (&Fetcher{Dir: f.Dir}).Check(a)))
			info, _ := os.Stat(tool)
			if have, _ := os.ReadFile(tool); !bytes.Equal(have, content) || info.Mode() != 0o755 || downloads.Load() != c.downloads {
				t.Errorf("%s, %s: %d bytes with mode %s, after %d downloads", format, c.name, len(have), info.Mode(), downloads.Load())
			}
			if used := bytesOnDisk(t, f.Dir); used > largeBytes+1<<20 {
				t.Errorf("%s, %s: %d bytes are on the disk", format, c.name, used)
			}
		}
	}
}

func TestALargeArchiveWithAnotherDigestLeavesNothing(t *testing.T) {
	a, served := largeAsset(t, Archive, bytes.Repeat([]byte("x"), largeBytes))
	altered := bytes.Replace(served, []byte("xxxx"), []byte("evil"), 1)
	a.URLs = []string{mirror(t, serving(altered))}
	f := &Fetcher{Dir: t.TempDir()}
	if _, err := f.Install(t.Context(), a); !errors.Is(err, ErrDigest) || bytesOnDisk(t, f.Dir) > 1<<20 {
		t.Errorf("the error is %v, and %d bytes are left", err, bytesOnDisk(t, f.Dir))
	}
	a.URLs = append(a.URLs, mirror(t, serving(served)))
	_, err := f.Install(t.Context(), a)
	must(t, err)
}
