// Package volume attaches, formats and mounts the disks of etcd's members, or gives them directories on a cloud without disks.
package volume

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
)

// Mounter puts the volumes of one cluster in place on this machine.
type Mounter struct {
	Host  *host.Host
	Disks cloud.Disks
	// Machine is this machine's ID, and UID the cluster's.
	Machine, UID string
	// Dir is on the root disk. It holds a marker for each format that has begun and not ended.
	Dir string
	// Layout, if set, returns that of an etcd cluster which etcd-manager formed, or nil.
	Layout func(etcd string) *state.EtcdLayout
}

// Find picks a member's volume. Two are an error, because either may hold the data.
func Find(volumes []cloud.Volume, etcd, member string) (cloud.Volume, error) {
	var found []cloud.Volume
	for _, v := range volumes {
		if v.Etcd == etcd && v.Member == member {
			found = append(found, v)
		}
	}
	switch len(found) {
	case 0:
		return cloud.Volume{}, report.Because(report.VolumeNotAttached,
			fmt.Errorf("the cloud has no volume for member %s of etcd %s; `keelson update cluster --yes` creates it", member, etcd))
	case 1:
		return found[0], nil
	}
	return cloud.Volume{}, report.Because(report.VolumeUnusable,
		fmt.Errorf("volumes %s and %s both belong to member %s of etcd %s; delete the wrong one", found[0].ID, found[1].ID, member, etcd))
}

// Mount returns nil once the volume is mounted at dir, and otherwise says what is in the way.
// It does not wait, so call it again. For a volume that is attached it needs no cloud.
func (m *Mounter) Mount(ctx context.Context, v cloud.Volume, dir string) error {
	device, err := m.attach(ctx, v)
	if err != nil {
		return report.Because(report.VolumeNotAttached, err)
	}
	if err := m.mount(ctx, v, device, dir); err != nil {
		return report.Because(report.VolumeUnusable, fmt.Errorf("volume %s (%s): %w", v.ID, device, err))
	}
	return nil
}

// Release unmounts a volume and gives it back to the cloud. It may be repeated.
func (m *Mounter) Release(ctx context.Context, v cloud.Volume, dir string) error {
	if err := m.Unmount(dir); err != nil {
		return err
	}
	return m.Disks.Release(ctx, v.ID)
}

// Unmount does nothing if nothing is mounted at dir.
func (m *Mounter) Unmount(dir string) error {
	if _, mounted, err := mountedAt(dir); err != nil || !mounted {
		return err
	}
	if err := unmount(dir); err != nil {
		return fmt.Errorf("unmount %s: %w", dir, err)
	}
	return nil
}

func (m *Mounter) attach(ctx context.Context, v cloud.Volume) (string, error) {
	if device, err := m.Disks.Device(v.ID); !errors.Is(err, fs.ErrNotExist) {
		return device, err
	}
	if v.Holder != "" && v.Holder != m.Machine {
		return "", fmt.Errorf("volume %s is held by %s", v.ID, v.Holder)
	}
	if err := m.Disks.Attach(ctx, v.ID); err != nil {
		return "", fmt.Errorf("attach volume %s: %w", v.ID, err)
	}
	device, err := m.Disks.Device(v.ID)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("volume %s is attached, and its device has not appeared", v.ID)
	}
	return device, err
}

func (m *Mounter) mount(ctx context.Context, v cloud.Volume, device, dir string) error {
	number, err := deviceNumber(device)
	if err != nil {
		return err
	}
	switch have, mounted, err := mountedAt(dir); {
	case err != nil:
		return err
	case mounted && have == number:
		return nil
	case mounted:
		return fmt.Errorf("another device is mounted at %s", dir)
	}
	if err := m.prepare(ctx, v, device); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := mountExt4(device, dir); err != nil {
		return fmt.Errorf("mount at %s: %w", dir, err)
	}
	return nil
}

// prepare leaves the member's own file system on the device, checked and ready to mount.
func (m *Mounter) prepare(ctx context.Context, v cloud.Volume, device string) error {
	id := m.identity(v)
	marker := filepath.Join(m.Dir, "formatting-"+id.String())
	var layout *state.EtcdLayout
	if m.Layout != nil {
		layout = m.Layout(v.Etcd)
	}
	content, err := m.probe(ctx, device, id, layout.Has(v.ID))
	if err != nil {
		return err
	}
	if content != ours && layout.IsShared() {
		return errors.New("it has no file system, and is not given one while kOps can have the cluster back")
	}
	// mkfs writes the first superblock last, so one that was cut short looks like damage.
	if _, err := os.Stat(marker); content == damaged && err != nil {
		return fmt.Errorf("its first superblock is destroyed, but it is not blank; repair it with `e2fsck -b %d`, or replace the volume", spareBlock)
	}
	if content == ours {
		err = m.check(ctx, device)
	} else if err = m.Host.WriteFile(marker, nil, 0o600); err == nil {
		err = m.format(ctx, device, id)
	}
	if err != nil {
		return err
	}
	return m.Host.Remove(marker)
}

// uuid is a file system's.
type uuid [16]byte

func (u uuid) String() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

// identity is the UUID of a member's file system. It proves whose a disk is before it is mounted.
func (m *Mounter) identity(v cloud.Volume) uuid {
	sum := sha256.Sum256([]byte(m.UID + "/" + v.Etcd + "/" + v.Member))
	return uuid(sum[:16])
}
