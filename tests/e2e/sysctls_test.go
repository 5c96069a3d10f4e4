//go:build linux

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// selfTuning are the settings that the kernel changes by itself.
var selfTuning = []string{"ns_last_pid", "perf_event_max_sample_rate", "tcp_fastopen_key"}

// hostSysctls returns every setting of this host that can be both read and written, as NAME=VALUE.
func hostSysctls(t testing.TB) []string {
	t.Helper()
	var settings []string
	err := filepath.WalkDir("/proc/sys", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || slices.Contains(selfTuning, entry.Name()) {
			return err
		}
		info, err := entry.Info()
		if err != nil || info.Mode()&0o644 != 0o644 {
			return err
		}
		value, _ := os.ReadFile(path) // Some cannot be read until they are set.
		settings = append(settings, path+"="+strings.TrimSpace(string(value)))
		return nil
	})
	if err != nil || len(settings) < 100 {
		t.Fatalf("read %d sysctls: %v", len(settings), err)
	}
	return settings
}
