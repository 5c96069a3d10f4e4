// Package program installs and runs Keelson's own programs on a machine: nodeup, and protokube on the control plane.
package program

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"runtime"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/layout"
)

// previous links to the last good nodeup, which systemd runs each time the agent ends.
const previous = layout.StateDir + "/previous"

// Programs are those of one machine. Wherever a config is nil, or names none, the seeds stand in.
type Programs struct {
	Host    *host.Host
	Fetcher *asset.Fetcher
	Boot    nodeconfig.Boot
	// Executable is the path of the running nodeup, with links resolved.
	Executable string
	// BeforeSwitch, if set, ends what another nodeup could not take over.
	BeforeSwitch func() error
}

func (p *Programs) names() []string {
	if p.Boot.Role == nodeconfig.ControlPlane {
		return []string{asset.Nodeup, asset.Protokube}
	}
	return []string{asset.Nodeup}
}

func (p *Programs) find(config *nodeconfig.Config, name string) asset.Asset {
	if config != nil {
		if a, ok := asset.Find(config.Assets, name, runtime.GOARCH); ok {
			return a
		}
	}
	a, _ := asset.Find(p.Boot.Seeds, name, runtime.GOARCH) // Install has seen to it that there is one.
	return a
}

func (p *Programs) installed(a asset.Asset) string {
	return filepath.Join(p.Fetcher.ProgramDir(a), a.Name)
}

// Nodeup returns where the nodeup of a config is installed.
func (p *Programs) Nodeup(config *nodeconfig.Config) string {
	return p.installed(p.find(config, asset.Nodeup))
}

func (p *Programs) isSeed(a asset.Asset) bool { return a.SHA256 == p.find(nil, a.Name).SHA256 }

// Install starts the programs from their seeds, which the agent then installs without a restart.
// It may be repeated.
func (p *Programs) Install(ctx context.Context) error {
	h := p.Host
	if state, err := h.Systemd.State(ctx, layout.NodeupUnit); err != nil || !state.Down() {
		return err
	}
	for _, name := range p.names() {
		if err := p.adoptSeed(name); err != nil {
			return fmt.Errorf("install %s: %w", name, err)
		}
	}
	units := []engine.Resource{h.Unit(nodeupUnit())}
	if p.Boot.Role == nodeconfig.ControlPlane {
		units = append(units, h.Unit(protokubeUnit(p.find(nil, asset.Protokube), nil)))
	}
	// A protokube that fails is for the agent to report, so only an error of nodeup's own unit counts.
	results, err := engine.Run(ctx, units, engine.Options{})
	if err != nil || results[0].Err != nil {
		return errors.Join(err, results.Err())
	}
	// The agent starts last, because from then on the ledger is its own.
	if err := h.Systemd.Submit(ctx, host.Start, layout.NodeupUnit); err != nil {
		state, _ := h.Systemd.State(ctx, layout.NodeupUnit)
		return fmt.Errorf("%w: %w", err, h.UnitError(ctx, layout.NodeupUnit, state))
	}
	return nil
}

func (p *Programs) adoptSeed(name string) error {
	a, seed := p.find(nil, name), path.Join(nodeconfig.SeedDir, name)
	if a.SHA256 == "" {
		return fmt.Errorf("%s names no seed for %s", nodeconfig.BootPath, runtime.GOARCH)
	}
	if err := os.MkdirAll(filepath.Dir(p.Fetcher.Path(a)), 0o755); err != nil {
		return err
	}
	if err := os.Link(p.Host.Path(seed), p.Fetcher.Path(a)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return p.Host.WriteLink(layout.Program(name), seed)
}

// Current reports whether the running nodeup is the one that a config names.
func (p *Programs) Current(config *nodeconfig.Config) bool {
	a := p.find(config, asset.Nodeup)
	running, _ := filepath.EvalSymlinks(p.installed(a))
	seed, _ := filepath.EvalSymlinks(p.Host.Path(path.Join(nodeconfig.SeedDir, asset.Nodeup)))
	return p.Executable == running || p.isSeed(a) && p.Executable == seed
}

// Resources declares the programs of the applied config. If that names another nodeup, they end in a restart into it.
func (p *Programs) Resources(applied, lastGood *nodeconfig.Config) []engine.Resource {
	h := p.Host
	fallback := p.find(lastGood, asset.Nodeup)
	link := host.Link{Path: previous, Target: p.installed(fallback)}
	nodeup := host.Programs{Fetcher: p.Fetcher, Asset: p.find(applied, asset.Nodeup), LinkDir: layout.BinDir, Only: []string{asset.Nodeup}}
	nodeup.Requires = []engine.ID{host.LinkID(previous)}
	resources := []engine.Resource{h.Link(link), h.Programs(nodeup), h.Unit(nodeupUnit())}
	if p.Boot.Role == nodeconfig.ControlPlane {
		a := p.find(applied, asset.Protokube)
		var proxy *nodeconfig.Proxy
		if applied != nil {
			proxy = applied.Host.Proxy
		}
		unit := protokubeUnit(a, proxy)
		unit.Requires = []engine.ID{host.AssetID(a.Name)}
		resources = append(resources, h.Unit(unit),
			h.Programs(host.Programs{Fetcher: p.Fetcher, Asset: a, LinkDir: layout.BinDir, Only: []string{a.Name}}))
	}
	if applied != nil {
		resources = append(resources, p.tools(applied)...)
	}
	if applied != nil && !p.Current(applied) {
		resources = append(resources, p.handover())
	}
	return resources
}

func (p *Programs) handover() engine.Resource {
	restart := func(ctx context.Context) error {
		p.prepareSwitch()
		return report.Because(report.AgentFailed, p.Host.Systemd.Submit(ctx, host.Restart, layout.NodeupUnit))
	}
	return engine.Func{
		Name:     "agent/handover",
		Requires: []engine.ID{host.AssetID(asset.Nodeup), host.UnitID(layout.NodeupUnit)},
		Compare: func(context.Context) (*engine.Change, error) {
			return &engine.Change{Action: engine.Update, Diff: []engine.Field{{Path: "restart", To: "nodeup changed"}}, Apply: restart}, nil
		},
	}
}

// prepareSwitch holds up no switch: the other nodeup may be the only one that works.
func (p *Programs) prepareSwitch() {
	if p.BeforeSwitch == nil {
		return
	}
	if err := p.BeforeSwitch(); err != nil {
		slog.Warn("switching to another nodeup all the same", "error", err)
	}
}

// Relink makes systemd's next start of the agent run the nodeup of a config, if that is installed.
func (p *Programs) Relink(config *nodeconfig.Config) error {
	a := p.find(config, asset.Nodeup)
	if err := p.Fetcher.Check(a); err != nil {
		return fmt.Errorf("check nodeup: %w", err)
	}
	return p.Host.WriteLink(layout.Program(asset.Nodeup), p.installed(a))
}
