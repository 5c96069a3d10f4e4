package control

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyAXenMachineTrustsADevicesName(t *testing.T) {
	for name, tc := range map[string]struct {
		serial string
		want   error
	}{
		"Xen with a local NVMe disk": {"AWS1A2B3C4D5E6F7A8B9\n", nil},
		"Nitro":                      {"vol0bb              \n", fs.ErrNotExist},
	} {
		c := &Cloud{Root: t.TempDir()}
		c.devices.Store("vol-0aa", "/dev/xvdu")
		for path, content := range map[string]string{"sys/block/nvme0n1/device/serial": tc.serial, "dev/nvme0n1": "", "dev/xvdu": ""} {
			path = filepath.Join(c.Root, path)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		if device, err := c.Device("vol-0aa"); !errors.Is(err, tc.want) || err == nil && filepath.Base(device) != "xvdu" {
			t.Errorf("%s: got %q, %v", name, device, err)
		}
	}
}
