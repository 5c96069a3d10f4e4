// Package containerd installs and configures the container runtime, keeps the images that must be on
// the machine, and asks the runtime how it and its containers are.
package containerd

import (
	"fmt"
	"maps"
	"slices"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/node/containerdconfig"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/facts"
	"github.com/keelson/keelson/nodeup/internal/layout"
	"github.com/keelson/keelson/nodeup/internal/system"
)

const (
	// Unit is containerd's unit.
	Unit = "containerd.service"
	// Socket is where containerd answers.
	Socket = "/run/containerd/containerd.sock"

	configPath = "/etc/containerd/config.toml"
)

// Input is what the runtime of one machine follows from.
type Input struct {
	Config       *nodeconfig.Config
	Facts        facts.Facts
	DockerConfig []byte
	// Proxy holds the proxy's variables, if there is one.
	Proxy map[string]string
	// Pulled names the images to keep besides the config's assets and the sandbox image.
	Pulled []string
	// First names images that are fetched one by one, before all others but the sandbox's, so that each has
	// the network, the disk and the processors to itself.
	First []string
	// Requires are the host's settings that come first.
	Requires []engine.ID

	// providerDir has the credential provider while it is not linked.
	providerDir string
}

// Resources declares containerd, runc and the CNI plugins, and then the images.
// It also names the images that come from assets, which need no registry.
func (r *Runtime) Resources(in Input) (resources []engine.Resource, imported []engine.ID, err error) {
	h, config := r.host, in.Config.Containerd
	resources, release, err := r.programs(in)
	if err != nil {
		return nil, nil, err
	}
	if config.FromImage {
		images, imported, err := r.images(in, "")
		return slices.Concat(resources, []engine.Resource{r.imagesUnit(in)}, images), imported, err
	}
	s, err := containerdconfig.Render(config, release, in.Facts.Restricted)
	if err != nil {
		return nil, nil, report.Because(report.ContainerdFailed, err)
	}
	// The spec's own text may hold a registry's password.
	file := host.File{Path: configPath, Content: s.File, Secret: config.ConfigOverride != "" || len(config.ConfigAdditions) > 0}
	if file.Secret {
		file.Mode = 0o600
	}
	mirrors, err := mirrorFiles(s.Mirrors, in.DockerConfig)
	if err != nil {
		return nil, nil, report.Because(report.ContainerdFailed, err)
	}
	// runc and the plugins are started anew for each container, so a new one restarts nothing.
	needs := append(slices.Clone(in.Requires), host.AssetID(asset.Runc))
	for _, mirror := range mirrors {
		resources, needs = append(resources, h.File(mirror)), append(needs, host.FileID(mirror.Path))
	}
	inputs := system.Inputs(in.Config.Host, Unit, string(s.File), "/etc/containerd/conf.d/")
	resources = append(resources, h.File(file), h.Unit(host.Unit{
		Name: Unit, Content: unitFile(in.Facts), Enabled: true, State: host.Running, Cause: report.ContainerdFailed,
		Inputs: append(inputs, host.AssetID(asset.Containerd), host.FileID(configPath)), Requires: needs,
	}))
	images, imported, err := r.images(in, s.Snapshotter)
	return append(resources, images...), imported, err
}

// imagesUnit keeps the image's own containerd running. It writes none of its files.
func (r *Runtime) imagesUnit(in Input) engine.Resource {
	return r.host.Unit(host.Unit{
		Name: Unit, State: host.Running, Cause: report.ContainerdFailed, Requires: in.Requires,
		Inputs: system.Inputs(in.Config.Host, Unit, "", "/etc/containerd/", "/etc/containerd/conf.d/"),
	})
}

func (r *Runtime) programs(in Input) (resources []engine.Resource, release string, err error) {
	names := []string{asset.Containerd, asset.Runc, asset.CNI}
	if in.Config.Containerd.FromImage {
		names = []string{asset.CNI}
	}
	for _, name := range names {
		a, ok := asset.Find(in.Config.Assets, name, in.Facts.Arch)
		if !ok {
			return nil, "", report.Because(report.AssetMissing, fmt.Errorf("the config has no %s for %s", name, in.Facts.Arch))
		}
		programs := host.Programs{Fetcher: r.fetcher, Asset: a, LinkDir: layout.BinDir}
		switch name {
		case asset.Runc:
			if library, ok := asset.Find(in.Config.Assets, asset.RuncLibrary, in.Facts.Arch); ok {
				resources = append(resources, r.host.Programs(host.Programs{Fetcher: r.fetcher, Asset: library, LinkDir: asset.RuncLibraryDir}))
				programs.Requires = []engine.ID{host.AssetID(library.Name)}
			}
		case asset.Containerd:
			// A user's archive may have these too, and their own assets link them.
			release, programs.Except = a.Version, []string{asset.Runc, asset.Crictl}
		case asset.CNI:
			programs.LinkDir = PluginDir(in.Config)
		}
		resources = append(resources, r.host.Programs(programs))
	}
	return resources, release, nil
}

// PluginDir returns where Keelson's CNI plugins go.
func PluginDir(config *nodeconfig.Config) string {
	if config.Containerd.ConfigOverride != "" || config.Containerd.FromImage {
		return containerdconfig.SharedPlugins // A config that is not ours knows only containerd's default.
	}
	return containerdconfig.OwnPlugins
}

func mirrorFiles(mirrors map[string][]string, dockerConfig []byte) ([]host.File, error) {
	var files []host.File
	for _, registry := range slices.Sorted(maps.Keys(mirrors)) {
		path, err := hostsPath(registry)
		if err != nil {
			return nil, err
		}
		content, err := hostsFile(mirrors[registry], dockerConfig)
		if err != nil {
			return nil, fmt.Errorf("registryMirrors: %s: %w", registry, err)
		}
		files = append(files, host.File{Path: path, Content: content, Mode: 0o600, Secret: dockerConfig != nil})
	}
	return files, nil
}

func unitFile(f facts.Facts) []byte {
	options := append(system.Service("Container runtime", "/var/lib/containerd"),
		host.Option{Section: "Service", Name: "Type", Value: "notify"},
		host.Option{Section: "Service", Name: "ExecStart", Value: host.Command(layout.Program("containerd"), "--config="+configPath)},
		host.Option{Section: "Service", Name: "Delegate", Value: "yes"},
		host.Option{Section: "Service", Name: "TasksMax", Value: "infinity"},
		// Containers inherit this, and systemd's soft limit of 1,024 files is too few for most servers.
		// Where systemd may not raise its own hard limit, it gives that as both.
		host.Option{Section: "Service", Name: "LimitNOFILE", Value: "1048576"},
	)
	if !f.Restricted {
		options = append(options,
			host.Option{Section: "Service", Name: "OOMScoreAdjust", Value: "-999"},
			host.Option{Section: "Service", Name: "LimitNPROC", Value: "infinity"},
		)
	}
	return host.UnitFile(options...)
}
