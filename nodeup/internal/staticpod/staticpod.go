// Package staticpod writes the API server, controller manager and scheduler as static pods, and checks their health.
package staticpod

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/containerd"
	"github.com/keelson/keelson/nodeup/internal/health"
	"github.com/keelson/keelson/nodeup/internal/kubelet"
	"github.com/keelson/keelson/nodeup/internal/layout"
	"github.com/keelson/keelson/nodeup/internal/network"
	"github.com/keelson/keelson/nodeup/internal/overlay"
)

// digestLabel stands for the manifest and for every file that the pod reads only when it starts.
// A new value makes the kubelet replace the pod, and tells a check which pod is the current one.
const digestLabel = nodeconfig.DigestLabel

// restoresLabel counts etcd's restores before an API server's start, if there were any.
const restoresLabel = "keelson.dev/restores"

// Runtime is what runs the pods. containerd.Runtime describes the methods.
type Runtime interface {
	LatestRun(ctx context.Context, label, value string) (*containerd.Run, error)
	Running(ctx context.Context, label, value string) (bool, error)
	PodUID(ctx context.Context, label, value string) (string, error)
	Processes(ctx context.Context, label, value string) ([]int, error)
}

// Surroundings are what replacing a pod takes.
type Surroundings struct {
	Host    *host.Host
	Runtime Runtime
	Detours Detours
	// Provisional says that the revision in force has yet to prove itself, and is worth no outage.
	Provisional bool
}

// stored returns the labels of the manifest that is at a pod's path now, and that file, which is nil if there is none.
func (s Surroundings) stored(p *Pod) (labels map[string]string, file os.FileInfo) {
	var m struct{ Metadata metadata }
	content, info := health.ReadConfig(s.Host.Path(p.manifest.Path))
	_ = yaml.Unmarshal(content, &m) // What does not parse has no labels.
	return m.Metadata.Labels, info
}

// Input is what the static pods of one machine follow from.
type Input struct {
	Config *nodeconfig.Config
	// Address is the machine's own.
	Address string
	Stamps  map[layout.Consumer]string
	// Restores grows with each restore of etcd.
	Restores int
	// Proxy holds the proxy's variables, if there is one.
	Proxy map[string]string
}

// Pod is one rendered static pod.
type Pod struct {
	Name  layout.Consumer
	Image string

	podName  string
	flags    nodeconfig.Flags
	port     int
	files    []host.File // written for it
	assets   []nodeconfig.File
	manifest host.File
	digest   string
	// followsHosts is set for an API server that finds etcd by name.
	followsHosts bool
	// expectedAt holds the addresses at which clients call an API server, and serverName the name that they verify.
	expectedAt []string
	serverName string
	// standby answers for an API server while that is replaced, and detour leads to it.
	standby  *Pod
	detour   network.Detour
	restores string
}

// Pods renders the pods of a config, the API server first. A worker has none.
func Pods(in Input) ([]*Pod, error) {
	control := in.Config.Control
	if control == nil {
		return nil, nil
	}
	var pods []*Pod
	for _, c := range []struct {
		name      layout.Consumer
		component *nodeconfig.Component
		prepare   func(*Pod, Input, nodeconfig.Component) error
	}{
		{layout.APIServer, &control.APIServer, prepareAPIServer},
		{layout.ControllerManager, control.ControllerManager, prepareControllerManager},
		{layout.Scheduler, control.Scheduler, prepareScheduler},
	} {
		if c.component == nil {
			continue
		}
		pod := &Pod{Name: c.name, podName: string(c.name), Image: c.component.Image, followsHosts: in.Config.Role == nodeconfig.APIServer}
		err := c.prepare(pod, in, *c.component)
		if err == nil {
			err = pod.render(in, *c.component)
		}
		if err == nil && c.name == layout.APIServer {
			err = pod.renderStandby(in, *c.component)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		pods = append(pods, pod)
	}
	return pods, nil
}

func manifestPath(pod string) string { return kubelet.ManifestDir + "/" + pod + ".yaml" }

// ID names the pod's manifest.
func (p *Pod) ID() engine.ID { return host.FileID(p.manifest.Path) }

// Resources declares the pod's files. Its manifest is written only after all that it reads, and after needs.
func (p *Pod) Resources(s Surroundings, needs ...engine.ID) []engine.Resource {
	var resources []engine.Resource
	h, manifest := s.Host, p.manifest
	manifest.Requires = append(slices.Clone(needs), p.Name.ID(), containerd.ImageID(p.Image), host.DirID(kubelet.ManifestDir))
	for _, file := range p.files {
		resources, manifest.Requires = append(resources, h.File(file)), append(manifest.Requires, host.FileID(file.Path))
	}
	if p.followsHosts {
		hosts := copyHosts(h)
		resources, manifest.Requires = append(resources, hosts), append(manifest.Requires, hosts.ID())
	}
	for _, file := range p.assets {
		manifest.Requires = append(manifest.Requires, host.FileID(file.Path))
	}
	return append(resources, manifestFile{h.File(manifest), manifest, func(change *engine.Change) *engine.Change {
		// Without an old digest there is no pod yet. With the same one the file was edited, and the kubelet has restarted the pod anyway.
		old, _ := s.stored(p)
		replaces := change != nil && old[digestLabel] != "" && old[digestLabel] != p.digest
		if replaces {
			change.Apply = s.inTurn(p, old[digestLabel], change.Apply)
		}
		switch {
		case p.standby != nil && (replaces || change == nil):
			return handover{Surroundings: s, pod: p}.plan(change)
		case p.Name == layout.ControllerManager && replaces:
			change.Apply = s.releasing(p, old[digestLabel], change.Apply)
		}
		return change
	}})
}

// manifestFile is a manifest whose change takes more than a write.
type manifestFile struct {
	engine.Resource
	file host.File
	wrap func(*engine.Change) *engine.Change
}

func (m manifestFile) Files() []host.File { return []host.File{m.file} }
func (m manifestFile) Paths() []string    { return []string{m.file.Path} }

func (m manifestFile) Plan(ctx context.Context) (*engine.Change, error) {
	change, err := m.Resource.Plan(ctx)
	if err != nil {
		return nil, err
	}
	return m.wrap(change), nil
}

// addFile gives the pod a file of its own, and returns the path.
func (p *Pod) addFile(name string, content []byte) string {
	path := "/etc/kubernetes/" + string(p.Name) + "/" + name
	p.files = append(p.files, host.File{Path: path, Content: content})
	return path
}

func (p *Pod) render(in Input, component nodeconfig.Component) error {
	args, err := overlay.Args(p.flags)
	if err != nil {
		return err
	}
	if p.port, err = strconv.Atoi(overlay.Value(p.flags, "secure-port", "")); err != nil {
		return fmt.Errorf("flag secure-port: %w", err)
	}
	env := map[string]string{}
	maps.Copy(env, in.Proxy)
	maps.Copy(env, component.Env)
	m := p.newManifest(args, env, component)
	text, err := yaml.Marshal(m)
	if err != nil {
		return err
	}
	sum := sha256.New()
	_, _ = fmt.Fprintf(sum, "%q %q", text, in.Stamps[p.Name])
	p.assets = in.Config.Host.FilesNamedIn(strings.Join(args, " "))
	for _, file := range p.assets {
		_, _ = fmt.Fprintf(sum, " %q", file.Content)
	}
	for _, file := range p.files {
		_, _ = fmt.Fprintf(sum, " %q", file.Content)
	}
	p.digest = fmt.Sprintf("%x", sum.Sum(nil)[:16])
	m.Metadata.Labels[digestLabel] = p.digest
	p.manifest = host.File{Path: manifestPath(p.podName), Mode: 0o600, Secret: len(env) > 0}
	p.manifest.Content, err = yaml.Marshal(m)
	return err
}
