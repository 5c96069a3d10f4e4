package agent

import (
	"bytes"
	"context"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/health"
	"github.com/keelson/keelson/nodeup/internal/layout"
	"github.com/keelson/keelson/nodeup/internal/render"
	"github.com/keelson/keelson/tests/testenv/hosttest"
)

// remote is protokube, the store and the metadata service, in memory.
type remote struct {
	mu      sync.Mutex
	keys    *pki.Keys
	configs map[int]*nodeconfig.Config
	blobs   map[string][]byte
	target  wire.Target
	// controlPlane is sent with a watch's events.
	controlPlane iplist.List
	// dialled is the address of the latest attempt to join, and clients counts those that were made.
	dialled string
	clients int
	// slowWatch is how long a watch takes to bring its first event.
	slowWatch time.Duration
	// fault, if set, is asked before each call.
	fault     func() error
	reports   []report.Machine
	reportErr error
	// takesBrief has reportErr spare a report without certificates.
	takesBrief bool
	issued     int
	turn       chan struct{} // full while a turn is held
	notices    chan report.Notice
	orders     chan wire.Command
	outputs    chan string
}

func (w *remote) edit(edit func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit()
}

// answer runs a call under the lock, unless there is a fault.
func answer[T any](w *remote, call func() (T, error)) (value T, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fault != nil {
		if err := w.fault(); err != nil {
			return value, err
		}
	}
	return call()
}

func (w *remote) trust() wire.Trust {
	trust := wire.Trust{Serial: w.keys.Serial, Digest: w.keys.Digest(), Bundles: map[string]string{}, Issuers: map[string]string{}}
	for _, keyset := range pki.Keysets() {
		trust.Bundles[keyset], trust.Issuers[keyset] = string(w.keys.Bundle(keyset)), w.keys.Primary(keyset).Public
	}
	return trust
}

// client reaches the remote at one address.
type client struct {
	*remote
	address string
}

// SetCA comes before each join.
func (c client) SetCA([]byte) { c.edit(func() { c.dialled = c.address }) }

func (w *remote) Join(context.Context) (*wire.Joined, error) {
	return answer(w, func() (*wire.Joined, error) {
		return &wire.Joined{Identity: wire.Identity{ID: "m-1", Node: "node-1"}, Target: w.target, Trust: w.trust()}, nil
	})
}

func (w *remote) Config(_ context.Context, revision int) (*nodeconfig.Config, error) {
	return answer(w, func() (*nodeconfig.Config, error) {
		data, _ := json.Marshal(w.configs[revision])
		config := new(nodeconfig.Config)
		return config, json.Unmarshal(data, config)
	})
}

func (w *remote) Certificates(_ context.Context, revision int, keys map[string]crypto.PublicKey) (map[string][]byte, error) {
	return answer(w, func() (issued map[string][]byte, err error) {
		issued = map[string][]byte{}
		w.issued++
		for name, key := range keys {
			leaf := pki.Leaf{CommonName: name, Client: true, Lifetime: w.configs[revision].CertificateLifetime}
			if issued[name], err = w.keys.Issue(pki.Kubernetes, leaf, key, time.Now()); err != nil {
				return nil, err
			}
		}
		return issued, nil
	})
}

func (w *remote) Secret(_ context.Context, name, id string) ([]byte, error) {
	return answer(w, func() ([]byte, error) { return []byte(name + " " + id), nil })
}

func (w *remote) Watch(ctx context.Context, handle func(wire.Event)) error {
	var delay time.Duration
	w.edit(func() { delay = w.slowWatch })
	time.Sleep(delay)
	for last := ""; ; {
		event, err := answer(w, func() (wire.Event, error) {
			return wire.Event{Target: new(w.target), Trust: new(w.trust()), ControlPlane: w.controlPlane}, nil
		})
		if err != nil {
			return err
		}
		if now := fmt.Sprint(*event.Target, event.Trust.Digest, event.ControlPlane); now != last {
			handle(event)
			last = now
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case command := <-w.orders:
			handle(wire.Event{Command: &command})
		case <-time.After(time.Second):
		}
	}
}

func (w *remote) Report(_ context.Context, m report.Machine) error {
	_, err := answer(w, func() (bool, error) {
		if w.reportErr != nil && (!w.takesBrief || m.Certificates != nil) {
			return false, w.reportErr
		}
		w.reports = append(w.reports, m)
		return true, nil
	})
	return err
}

func (w *remote) Turn(ctx context.Context) (func(), error) {
	select {
	case w.turn <- struct{}{}:
		return func() { <-w.turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (w *remote) Output(ctx context.Context, _ string, write func(context.Context, io.Writer) error) error {
	var out bytes.Buffer
	if err := write(ctx, &out); err != nil {
		out.WriteString("error: " + err.Error())
	}
	w.outputs <- out.String()
	return nil
}

func (w *remote) RoundTrip(req *http.Request) (*http.Response, error) {
	return answer(w, func() (*http.Response, error) {
		recorder := httptest.NewRecorder()
		if blob, ok := w.blobs[path.Base(req.URL.Path)]; ok {
			_, _ = recorder.Write(blob)
		} else {
			recorder.WriteHeader(http.StatusNotFound)
		}
		return recorder.Result(), nil
	})
}

func (w *remote) Self(context.Context) (cloud.Machine, error) {
	return cloud.Machine{ID: "m-1", AddressList: iplist.Addresses("192.0.2.10")}, nil
}

func (w *remote) Prove(context.Context, string) ([]byte, error) { return nil, nil }
func (w *remote) Authorize(*http.Request) error                 { return nil }

func (w *remote) Notice(ctx context.Context) (report.Notice, error) {
	select {
	case notice := <-w.notices:
		return notice, nil
	case <-ctx.Done():
		return report.Notice{}, ctx.Err()
	}
}

type noEvents struct{}

func (noEvents) Set([]engine.Resource)                   {}
func (noEvents) Run(context.Context, func(...engine.ID)) {}

const (
	kubeletConfig    = "/etc/kubernetes/kubelet.conf"
	controlPlaneFile = "/etc/control-plane"
)

// services runs the kubelet, the API server and hooks as units of the fake systemd.
type services struct {
	host    *host.Host
	fetcher *asset.Fetcher
	// outage is a fault of the kubelet's that has nothing to do with its config.
	outage func() bool
}

func (s services) Watch(context.Context) {}

func (s services) Resources(in render.Input) ([]engine.Resource, error) {
	h, config := s.host, in.Config
	if config.Containerd.ConfigOverride != "" {
		return nil, errors.New("configOverride is not TOML")
	}
	unit := func(name string, reads []string, inputs ...engine.ID) host.Unit {
		content := "[Service]\nExecStart=" + strings.Join(reads, " ") + "\n"
		return host.Unit{Name: name, Content: []byte(content), Enabled: true, State: host.Running, Inputs: inputs}
	}
	program, _ := asset.Find(config.Assets, asset.Kubelet, runtime.GOARCH)
	kubelet := unit("kubelet.service", []string{layout.Program(asset.Kubelet), kubeletConfig},
		host.AssetID(asset.Kubelet), host.FileID(kubeletConfig), layout.Kubelet.ID())
	if level := config.Containerd.LogLevel; level != "" {
		kubelet.DropIns = map[string][]byte{level + ".conf": []byte("# " + level + "\n")}
	}
	resources := []engine.Resource{
		h.Programs(host.Programs{Fetcher: s.fetcher, Asset: program, LinkDir: layout.BinDir}),
		h.File(host.File{Path: kubeletConfig, Content: fmt.Appendln(nil, config.Kubelet.Flags)}), h.Unit(kubelet),
	}
	for _, file := range config.Host.Files {
		resources = append(resources, h.File(host.File{Path: file.Path, Content: file.Content, Mode: file.Mode, Secret: true}))
	}
	if len(in.ControlPlane) > 0 {
		resources = append(resources, h.File(host.File{Path: controlPlaneFile, Content: fmt.Append(nil, in.ControlPlane)}))
	}
	for _, hook := range config.Host.Hooks {
		resources = append(resources, h.Unit(unit(hook.Unit, []string{hook.Manifest})))
	}
	if control := config.Control; control != nil {
		resources = append(resources, h.Unit(unit("kube-apiserver.service", []string{control.APIServer.Image}, layout.APIServer.ID())))
	}
	return resources, nil
}

func (s services) Checks(ctx context.Context, in render.Input) []render.Check {
	kubelet, _ := health.Unit(ctx, s.host, "kubelet", report.KubeletFailed)
	if kubelet.Err == nil && (s.outage() || in.Config.Kubelet.Flags["hang"] != nil) {
		kubelet.Err = report.Because(report.KubeletFailed, errors.New("no answer"))
	}
	checks := []render.Check{kubelet, s.checkNode()}
	for path, cause := range map[string]report.Cause{override: report.SettingsOverridden, staleToken: report.PodLockedOut} {
		if _, err := os.Stat(s.host.Path(path)); err == nil {
			checks = append(checks, render.Check{Name: path, Err: report.Because(cause, errors.New("see "+path))})
		}
	}
	if in.Config.Control != nil {
		api, _ := health.Unit(ctx, s.host, "kube-apiserver", report.APIServerFailed)
		if api.Err == nil && !strings.Contains(s.host.Systemd.(*hosttest.Systemd).Running()["kube-apiserver.service"], in.Config.Control.APIServer.Image) {
			api.Err = health.Waiting(report.APIServerFailed, "the new API server", nil)
		}
		if api.Serving = api.Err == nil; api.Serving && in.Config.Control.APIServer.Image == "unready" {
			api.Err = health.Waiting(report.APIServerFailed, "the API server to be ready", nil)
		}
		checks = append(checks, api)
	}
	return checks
}
