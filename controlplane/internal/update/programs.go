package update

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/asset"
	"github.com/keelson/keelson/internal/buildinfo"
)

// program is one of Keelson's own node programs, on this computer's disk.
type program struct {
	asset.Asset
	path string
}

// findPrograms finds nodeup and protokube in KEELSON_PROGRAMS, or else where an archive,
// `make install` or `make build` left them, going by keelson's own path.
func findPrograms(arches []string) ([]program, error) {
	dir := os.Getenv("KEELSON_PROGRAMS")
	if dir == "" {
		self, err := os.Executable()
		if err == nil {
			self, err = filepath.EvalSymlinks(self)
		}
		if err != nil {
			return nil, fmt.Errorf("find keelson's own directory: %w", err)
		}
		dir = filepath.Dir(self)
	}
	var programs []program
	for _, arch := range arches {
		for _, name := range []string{asset.Nodeup, asset.Protokube} {
			places := []string{
				filepath.Join(dir, "linux-"+arch, name),
				filepath.Join(dir, "..", "lib", "keelson", "linux-"+arch, name),
			}
			if runtime.GOOS == "linux" && runtime.GOARCH == arch {
				places = slices.Insert(places, 0, filepath.Join(dir, name))
			}
			p, err := findProgram(name, arch, places)
			if err != nil {
				return nil, err
			}
			programs = append(programs, p)
		}
	}
	return programs, nil
}

func findProgram(name, arch string, places []string) (program, error) {
	for _, path := range places {
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		digest, err := asset.Digest(path)
		return program{path: path, Asset: asset.Asset{
			Name: name, Version: buildinfo.Version(), Arch: arch, SHA256: digest, Size: info.Size(), Format: asset.Program, URLs: []string{digest},
		}}, err
	}
	return program{}, fmt.Errorf("%s for linux/%s is not at %s; it comes in a release archive, and `make dist` builds it",
		name, arch, strings.Join(places, " or "))
}
