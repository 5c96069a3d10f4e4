package infra

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/local/daemon"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/release/cache"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// inImage runs the script on its standard input with the directory $1 as its root. Its mounts end with its namespace.
const inImage = `mount -t proc proc "$1/proc"; mount -t sysfs -o ro sysfs "$1/sys"
for dir in dev run tmp; do mount -t tmpfs tmpfs "$1/$dir"; done
mknod -m 666 "$1/dev/null" c 1 3
exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin chroot "$1" sh -c "$(cat)"`

// bake copies an image, and runs the script in the copy with no network. The copy never boots, so it gets no identity.
func (c *Cluster) bake(ctx context.Context, b cloud.Baking) error {
	if err := daemon.Check(); err != nil {
		return err
	}
	if _, err := os.Lstat(b.Dir); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s exists already, and machines may run from it: name a new directory", b.Dir)
	}
	base := b.Image
	if isBuilt(base) {
		status, err := c.status(ctx)
		if err != nil {
			return err
		}
		if base, err = c.builtRoot(ctx, &status.State, b.Image); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(b.Dir), 0o755); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(b.Dir), ".baking-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	root := filepath.Join(scratch, "root")
	run := func(what string, cmd *exec.Cmd) error {
		_, _ = fmt.Fprintln(c.ref.Progress, what)
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", what, err, bytes.TrimSpace(output))
		}
		return nil
	}
	if err := run("copying "+b.Image, exec.CommandContext(ctx, "cp", "--archive", "--reflink=auto", base+"/.", root)); err != nil {
		return err
	}
	for _, a := range b.Assets {
		if err := provide(root, a, b.Open); err != nil {
			return fmt.Errorf("copy %s: %w", a.Name, err)
		}
	}
	script := exec.CommandContext(ctx, "unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "sh", "-ec", inImage, "sh", root)
	script.Stdin = bytes.NewReader(b.Script)
	if err := run("unpacking programs and images", script); err != nil {
		return err
	}
	return os.Rename(root, b.Dir)
}

// provide puts an asset where the script would download it to. The script still checks its digest.
func provide(root string, a asset.Asset, open func(asset.Asset) (io.ReadCloser, error)) error {
	dir := asset.NodeupDir
	if a.Name == asset.Etcd {
		dir = asset.ProtokubeDir
	}
	paths := []string{filepath.Join(root, cache.Blobs(dir), a.SHA256)}
	if a.IsOwn() {
		paths = append(paths, filepath.Join(root, nodeconfig.SeedDir, a.Name))
	}
	from, err := open(a)
	if err != nil {
		return err
	}
	defer from.Close()
	for _, path := range paths { // An image that was baked before may have them.
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(path)); err != nil {
			return err
		}
	}
	to, err := os.OpenFile(paths[0], os.O_CREATE|os.O_WRONLY, 0o755) //nolint:gosec // It may be a program.
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	for _, path := range paths[1:] {
		err = errors.Join(err, os.Link(paths[0], path))
	}
	return errors.Join(err, to.Close())
}
