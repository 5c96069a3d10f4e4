package machine

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/keelson/keelson/internal/node/reserved"
)

// modprobe stands in for the real one, since modules are the host's affair.
const modprobe = `#!/bin/sh
# This machine shares its host's kernel, so a module is only recorded as loaded.
for module; do
  case $module in -* | *=*) ;; *) mkdir -p "/sys/module/$(echo "$module" | tr - _)" ;; esac
done
`

// noteReboot tells the host a reboot from a power-off: init just exits in both cases.
const noteReboot = `#!/bin/sh
[ "$1" != reboot ] || : >/dev/.host/reboot
`

// thawUnit does from within what thaw does from the host: a shutdown would wait for ever on a frozen container.
// It runs once the services that could freeze another have stopped.
const thawUnit = `[Unit]
Description=Thaw frozen containers
DefaultDependencies=no
ConditionPathIsDirectory=/sys/fs/cgroup/freezer
After=shutdown.target
Before=final.target

[Service]
Type=oneshot
ExecStart=/bin/sh -c 'echo THAWED | find /sys/fs/cgroup/freezer -name freezer.state -exec tee {} +'
`

// prepareRoot writes the machine's own files into the upper layer of its root disk.
func (m *Machine) prepareRoot() error {
	err := m.writeLayer(m.path("upper"), []file{
		{"etc/resolv.conf", fmt.Sprintf("nameserver %s\n", m.network.Gateway), 0o644},
		{"usr/sbin/modprobe", modprobe, 0o755},
		{"usr/lib/systemd/system-shutdown/note-reboot", noteReboot, 0o755},
		{"usr/lib/systemd/system/thaw.service", thawUnit, 0o644},
		{"usr/lib/systemd/system/final.target.d/thaw.conf", "[Unit]\nWants=thaw.service\n", 0o644},
	})
	if err != nil {
		return err
	}
	for _, dir := range []string{"root", "containerd", "disks"} {
		if err := os.MkdirAll(m.path(dir), 0o755); err != nil {
			return err
		}
	}
	return m.takeImages()
}

// takeImages gives containerd's own disk what a baked image has there. Blobs and unpacked layers never change, so
// they are linked where the file system allows it. The databases are copied.
func (m *Machine) takeImages() error {
	baked := filepath.Join(m.Image, reserved.ContainerdRoot)
	if entries, _ := os.ReadDir(baked); len(entries) == 0 {
		return nil
	}
	const script = `cp -alf "$1/." "$2" 2>/dev/null || { find "$2" -mindepth 1 -delete; exec cp -a --reflink=auto "$1/." "$2"; }
cd "$1"; find . -maxdepth 2 -type f -exec cp -a --parents --remove-destination -t "$2" {} +`
	if output, err := exec.Command("sh", "-ec", script, "sh", baked, m.path("containerd")).CombinedOutput(); err != nil { //nolint:noctx // It is brief.
		return fmt.Errorf("copy the baked images: %w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// mountRoot lays the machine's own layer over the image. The mount is volatile because
// unmounting any other kind syncs the host's whole file system; what a killed machine wrote is
// still in the host's page cache. A volatile mount leaves its work directory unusable.
func (m *Machine) mountRoot() error {
	if err := os.RemoveAll(m.path("work")); err != nil {
		return err
	}
	if err := os.Mkdir(m.path("work"), 0o700); err != nil {
		return err
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,volatile", m.Image, m.path("upper"), m.path("work"))
	if err := unix.Mount("overlay", m.path("root"), "overlay", 0, options); err != nil {
		return fmt.Errorf("mount an overlay of %s in %s (which cannot itself be on an overlay or NFS): %w", m.Image, m.dir, err)
	}
	return nil
}

func randomHex(bytes int) string {
	b := make([]byte, bytes)
	_, _ = rand.Read(b) // It never fails.
	return hex.EncodeToString(b)
}

func randomUUID() string {
	id := randomHex(16)
	return fmt.Sprintf("%s-%s-%s-%s-%s", id[:8], id[8:12], id[12:16], id[16:20], id[20:])
}
