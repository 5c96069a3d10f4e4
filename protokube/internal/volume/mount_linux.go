package volume

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func deviceNumber(device string) (uint64, error) {
	var st unix.Stat_t
	if err := unix.Stat(device, &st); err != nil {
		return 0, err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFBLK {
		return 0, errors.New("not a block device")
	}
	return st.Rdev, nil
}

// mountedAt returns the device of the file system that is mounted at dir, if one is.
func mountedAt(dir string) (device uint64, mounted bool, err error) {
	var self, parent unix.Stat_t
	if err := unix.Stat(dir, &self); errors.Is(err, unix.ENOENT) {
		return 0, false, nil
	} else if err := errors.Join(err, unix.Stat(filepath.Dir(dir), &parent)); err != nil {
		return 0, false, fmt.Errorf("look at %s: %w", dir, err)
	}
	return self.Dev, self.Dev != parent.Dev, nil
}

func mountExt4(device, dir string) error {
	device, err := filepath.EvalSymlinks(device)
	if err != nil {
		return err
	}
	return unix.Mount(device, dir, "ext4", unix.MS_NOATIME|unix.MS_NODEV|unix.MS_NOSUID|unix.MS_NOEXEC, "errors=remount-ro")
}

func unmount(dir string) error { return unix.Unmount(dir, 0) }
