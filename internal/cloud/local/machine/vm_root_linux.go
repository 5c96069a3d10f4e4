package machine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// vmRootSize is that of a sparse file.
const vmRootSize = "32G"

// vmCloudConfig is not left to the image, since any source but NoCloud probes metadata addresses.
// The root file system fills its disk from the start, and an emulated processor is slow to find an RSA key.
const vmCloudConfig = `datasource_list: [NoCloud]
growpart: {mode: "off"}
resize_rootfs: false
ssh_genkeytypes: [ed25519]
`

// vmNetworkConfig takes the MAC, the address and the gateway. They are laid out as a container's are.
const vmNetworkConfig = `version: 2
ethernets:
  primary:
    match: {macaddress: "%[1]s"}
    set-name: ens3
    accept-ra: false
    addresses: [%[2]s/32]
    routes: [{to: 0.0.0.0/0, via: %[3]s, on-link: true}]
    nameservers: {addresses: [%[3]s]}
`

// makeDiskScript takes the layers, a mount point, a UUID, the disk's file and its size, and the image.
// The overlay would take the whiteouts in a baked image's layers for its own, and hide them.
const makeDiskScript = `mount -t overlay -o "ro,lowerdir=$1" overlay "$2"
[ ! -d "$6/var/lib/containerd" ] || mount --bind "$6/var/lib/containerd" "$2/var/lib/containerd"
exec mke2fs -q -t ext4 -d "$2" -U "$3" "$4" "$5"`

// makeRoot writes the image and the machine's own files to a disk, and takes the kernel from the image.
func (m *VM) makeRoot(ctx context.Context) error {
	// A try that was cut short may have left any of these, and a program that still writes to them.
	for _, name := range []string{"layer", "root.img", "kernel", "initrd"} {
		if err := os.RemoveAll(m.path(name)); err != nil {
			return err
		}
	}
	if err := m.copyKernel(); err != nil {
		return err
	}
	files, err := m.prepareExec()
	if err != nil {
		return err
	}
	err = m.writeLayer(m.path("layer"), append(files,
		file{"etc/cloud/cloud.cfg.d/99-keelson.cfg", vmCloudConfig, 0o644},
		file{seedDir + "network-config", fmt.Sprintf(vmNetworkConfig, m.mac(), m.Address, m.network.Gateway), 0o600},
		file{"etc/udev/rules.d/70-keelson-disks.rules", diskRules, 0o644},
	))
	if err = errors.Join(err, os.MkdirAll(m.path("root"), 0o755), os.MkdirAll(m.path("disks"), 0o755)); err != nil {
		return err
	}
	// In a mount namespace of its own, the overlay ends with mke2fs.
	cmd := exec.CommandContext(ctx, "unshare", "--mount", "sh", "-ec", makeDiskScript, "sh",
		m.path("layer")+":"+m.Image, m.path("root"), m.RootUUID, m.path("root.img"), vmRootSize, m.Image)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("make a file system: %w: %s", err, bytes.TrimSpace(output))
	}
	return os.RemoveAll(m.path("layer"))
}

// copyKernel lets the VM boot also when its image has left the cache.
func (m *VM) copyKernel() error {
	kernel, initrd, err := findKernel(m.Image)
	if err != nil {
		return err
	}
	for name, from := range map[string]string{"kernel": kernel, "initrd": initrd} {
		data, err := os.ReadFile(from)
		if err != nil {
			return err
		}
		if err := os.WriteFile(m.path(name), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// findKernel returns the paths of an image's one kernel and of its initrd.
func findKernel(image string) (kernel, initrd string, err error) {
	entries, err := os.ReadDir(filepath.Join(image, "boot"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", "", err
	}
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return !strings.HasPrefix(e.Name(), "vmlinuz-") })
	if len(entries) != 1 {
		return "", "", fmt.Errorf("image %s cannot boot in a VM: it has %d kernels as boot/vmlinuz-VERSION, and needs one", image, len(entries))
	}
	version := strings.TrimPrefix(entries[0].Name(), "vmlinuz-")
	return filepath.Join(image, "boot", entries[0].Name()), filepath.Join(image, "boot", "initrd.img-"+version), nil
}

func (m *VM) mac() string {
	a := m.Address.As4()
	return fmt.Sprintf("02:00:%02x:%02x:%02x:%02x", a[0], a[1], a[2], a[3])
}
