package staticpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/node/reserved"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/nodeup/internal/health"
	"github.com/keelson/keelson/nodeup/internal/layout"
	"github.com/keelson/keelson/nodeup/internal/network"
)

const (
	handoverPause = 100 * time.Millisecond
	// directAddress reaches the API server itself during a detour, which covers only the addresses in its certificate.
	directAddress = "127.0.0.2"
	// standbyShare is how much memory must be available for a standby, against what the running server has.
	standbyShare = 1.5
)

// Detours leads the API's new connections to the standby. network.Network describes the methods.
type Detours interface {
	OpenDetour(ctx context.Context, d network.Detour) error
	CloseDetour() error
	HasDetour() bool
}

// handover replaces an API server while a standby with the new settings answers in its place. The kubelet stops a pod
// before it starts the next of that name, so the standby is a pod of its own. Every step follows from what the machine shows.
type handover struct {
	Surroundings
	pod   *Pod
	write func(context.Context) error
}

// DropStandby ends a handover at once. It comes before a switch to another nodeup, which may know nothing of standbys.
func DropStandby(h *host.Host, detours Detours) error {
	if err := detours.CloseDetour(); err != nil {
		return err
	}
	return h.Remove(manifestPath(reserved.StandbyPod))
}

// plan gives the change to a manifest the handover as its way. It also finishes one that was cut short.
func (h handover) plan(change *engine.Change) *engine.Change {
	if change == nil {
		if _, left := h.stored(h.pod.standby); left == nil && !h.Detours.HasDetour() {
			return nil
		}
		change = &engine.Change{Action: engine.Update, Diff: []engine.Field{{Path: "standby", From: "present", To: "absent"}}}
		h.write = func(context.Context) error { return engine.Transient(errors.New("its manifest has changed meanwhile")) }
	} else {
		h.write = change.Apply
	}
	change.Apply = h.run
	return change
}

func (h handover) run(ctx context.Context) error {
	standby := h.pod.standby.manifest
	for {
		s, err := h.look(ctx)
		if err != nil || ctx.Err() != nil { // A probe that was cut short says nothing.
			return engine.Transient(health.Waiting(report.ContainerdFailed, "containerd", cmp.Or(err, ctx.Err())))
		}
		switch s.next() {
		case finished:
			return nil
		case await:
			wait.Sleep(ctx, handoverPause)
		case startStandby:
			err = h.Host.WriteFile(standby.Path, standby.Content, standby.Mode)
		case replace:
			if err := h.openDetour(ctx); err != nil {
				slog.WarnContext(ctx, "the API server restarts without a detour to its standby", "error", err)
			}
			err = h.write(ctx)
		case restart:
			slog.InfoContext(ctx, "the API server restarts without a standby", "reason", s.unfit())
			return errors.Join(h.Detours.CloseDetour(), h.Host.Remove(standby.Path), h.write(ctx))
		case closeDetour:
			err = h.Detours.CloseDetour()
		case stopStandby:
			err = h.Host.Remove(standby.Path)
		case yield: // The pod's check names a fault, if there is one.
			return engine.Transient(health.Waiting(report.APIServerFailed, "the new API server", nil))
		}
		if err != nil {
			return report.Because(report.APIServerFailed, fmt.Errorf("replace the API server: %w", err))
		}
	}
}

func (h handover) look(ctx context.Context) (s sight, err error) {
	s = sight{detour: h.Detours.HasDetour(), provisional: h.Provisional}
	if s.own, err = h.server(ctx, h.pod); err != nil {
		return s, err
	}
	s.own.grace = h.pod.grace()
	if labels, _ := h.stored(h.pod); !s.own.wanted {
		s.restored, s.noMemory = labels[restoresLabel] != h.pod.restores, !h.hasMemory(ctx, labels[digestLabel])
	}
	s.standby, err = h.server(ctx, h.pod.standby)
	return s, err
}

// server looks at the pod whose manifest is on disk, which need not be p's.
func (h handover) server(ctx context.Context, p *Pod) (server, error) {
	labels, file := h.stored(p)
	if file == nil {
		return server{}, nil
	}
	s := server{declared: true, wanted: labels[digestLabel] == p.digest, age: h.Host.Now().Sub(file.ModTime()).Abs()}
	run, err := h.Runtime.LatestRun(ctx, digestLabel, labels[digestLabel])
	switch {
	case run == nil:
	case !run.Running:
		const killed = 137
		s.state = exited
		if run.ExitCode == killed || strings.Contains(run.Words, "address already in use") {
			s.state = crowdedOut
		}
	default:
		// etcd may be restarting too, which says nothing about this server.
		endpoint := p.asClient(h.Host, fmt.Sprintf("%s:%d", directAddress, p.port))
		endpoint.URL += "?exclude=etcd&exclude=etcd-readiness"
		if s.state = starting; endpoint.Probe(ctx) == nil {
			s.state = ready
		}
	}
	return s, err
}

// hasMemory says yes if it cannot tell.
func (h handover) hasMemory(ctx context.Context, digest string) bool {
	proc, err := procfs.NewFS(h.Host.Path("/proc"))
	if err != nil {
		return true
	}
	var used float64
	pids, _ := h.Runtime.Processes(ctx, digestLabel, digest)
	for _, pid := range pids {
		if process, err := proc.Proc(pid); err == nil {
			status, _ := process.NewStatus()
			used += float64(status.RssAnon) // The program's own pages are shared.
		}
	}
	memory, err := proc.Meminfo()
	return err != nil || memory.MemAvailableBytes == nil || float64(*memory.MemAvailableBytes) > standbyShare*used
}

// openDetour covers each address that a client can verify. "Every local address" would also take in the Services of IPVS.
func (h handover) openDetour(ctx context.Context) error {
	pair, err := os.ReadFile(h.Host.Path(layout.APIServer.Pair(wire.CertAPIServer)))
	if err != nil {
		return err
	}
	certificate, err := pki.ParseCertificate(pair)
	if err != nil {
		return err
	}
	d := h.pod.detour
	for _, ip := range certificate.IPAddresses {
		if address, _ := netip.AddrFromSlice(ip); address != netip.IPv6Loopback() && address.Unmap().String() != directAddress {
			d.Addresses = append(slices.Clip(d.Addresses), address.Unmap())
		}
	}
	return h.Detours.OpenDetour(ctx, d)
}
