package asset

import (
	"errors"
	"syscall"
	"testing"

	"github.com/keelson/keelson/internal/testenv"
)

func TestFullDisk(t *testing.T) {
	testenv.Root(t)
	f := &Fetcher{Dir: t.TempDir()}
	must(t, syscall.Mount("tmpfs", f.Dir, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { must(t, syscall.Unmount(f.Dir, 0)) })
	install := func(size int) (Asset, error) {
		content := make([]byte, size)
		a := describe(content, mirror(t, serving(content)))
		_, err := f.Install(t.Context(), a)
		return a, err
	}
	running, err := install(1 << 10)
	must(t, err)
	// The first is too large to download, and the second to unpack.
	for _, size := range []int{2 << 20, 600 << 10} {
		if _, err := install(size); !errors.Is(err, ErrDiskFull) {
			t.Fatalf("%d bytes: %v", size, err)
		}
		must(t, f.Check(running))
		_, err := install(size >> 5)
		must(t, err) // The space was given back.
	}
}
