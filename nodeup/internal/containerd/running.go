package containerd

import (
	"context"
	"encoding/json"
	"path"
	"path/filepath"
	"slices"

	"github.com/blang/semver/v4"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/pelletier/go-toml/v2"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/node/containerdconfig"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/nodeup/internal/health"
	"github.com/keelson/keelson/nodeup/internal/layout"
)

// Overridden returns an error if the running containerd does not have the input's settings.
func (r *Runtime) Overridden(ctx context.Context, in Input, includes *health.Includes) error {
	if in.Config.Containerd.FromImage {
		return nil
	}
	h := r.host
	program, _ := asset.Find(in.Config.Assets, asset.Containerd, in.Facts.Arch)
	s, settingsErr := containerdconfig.Render(in.Config.Containerd, program.Version, in.Facts.Restricted)
	state, err := h.Systemd.State(ctx, Unit)
	if err != nil || settingsErr != nil || state.Sub != "running" {
		return nil //nolint:nilerr // containerd's resources and its own check report these.
	}
	if err := h.Overridden(Unit, state, host.Launch{
		Programs: []string{layout.Program("containerd")}, Args: []string{"--config=" + configPath}, Env: in.Proxy,
		Files: []string{configPath}, DropIns: in.Config.Host.DropIns(Unit),
	}); err != nil {
		return err
	}
	var declared containerdconfig.Table
	_ = toml.Unmarshal(s.File, &declared) // Render has encoded or parsed it.
	var files []string
	for _, pattern := range importsOf(declared, program.Version) {
		matches, _ := filepath.Glob(h.Path(pattern))
		files = append(files, matches...)
	}
	delete(declared, "version")
	delete(declared, "imports")
	schema, _ := containerdconfig.SchemaOf(program.Version)
	return includes.Check(h, in.Config.Host, Unit, state, files, func(content []byte) string { return conflict(declared, content, schema) })
}

// importsOf returns the patterns of the files that containerd lays over its config.
func importsOf(config containerdconfig.Table, release string) (patterns []string) {
	listed, set := config["imports"].([]any)
	if version, _ := semver.ParseTolerant(release); !set && version.GE(semver.Version{Major: 2, Minor: 2}) {
		return []string{defaults.DefaultConfigIncludePattern}
	}
	for _, item := range listed {
		if pattern, _ := item.(string); path.IsAbs(pattern) {
			patterns = append(patterns, pattern)
		} else {
			patterns = append(patterns, path.Join(path.Dir(configPath), pattern))
		}
	}
	return patterns
}

// conflict names a declared setting that an imported file changes, under today's name or an older one.
func conflict(declared containerdconfig.Table, imported []byte, schema int) string {
	var other containerdconfig.Table
	_ = toml.Unmarshal(imported, &other) // containerd does not run with a file that is no TOML.
	if setting := health.Conflict(declared, other); setting != "" {
		return setting
	}
	return health.Conflict(declared, containerdconfig.Translate(other, schema))
}

// Pod is a pod that runs on the machine.
type Pod struct{ Name, UID string }

func readyPods(ctx context.Context, c *connection, label, value string) ([]*cri.PodSandbox, error) {
	pods, err := c.runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{
		State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY}, LabelSelector: map[string]string{label: value},
	}})
	return pods.GetItems(), err
}

// SystemPods returns the pods of kube-system.
func (r *Runtime) SystemPods(ctx context.Context) (pods []Pod, err error) {
	err = r.call(ctx, askTimeout, func(ctx context.Context, c *connection) error {
		sandboxes, err := readyPods(ctx, c, "io.kubernetes.pod.namespace", "kube-system")
		for _, s := range sandboxes {
			pods = append(pods, Pod{Name: "kube-system/" + s.GetMetadata().GetName(), UID: s.GetMetadata().GetUid()})
		}
		return err
	})
	return pods, err
}

// PodUID returns that of the running pod with a label, or nothing.
func (r *Runtime) PodUID(ctx context.Context, label, value string) (uid string, err error) {
	err = r.call(ctx, askTimeout, func(ctx context.Context, c *connection) error {
		pods, err := readyPods(ctx, c, label, value)
		if len(pods) > 0 {
			uid = pods[0].GetMetadata().GetUid()
		}
		return err
	})
	return uid, err
}

// Running reports whether a container of the pods with a label may still run, also in a pod that is being stopped.
func (r *Runtime) Running(ctx context.Context, label, value string) (running bool, err error) {
	err = r.call(ctx, askTimeout, func(ctx context.Context, c *connection) error {
		pods, err := c.runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{LabelSelector: map[string]string{label: value}}})
		for _, pod := range pods.GetItems() {
			list, err := c.runtime.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: pod.GetId()}})
			if err != nil {
				return err
			}
			running = running || slices.ContainsFunc(list.GetContainers(), func(c *cri.Container) bool { return c.GetState() != cri.ContainerState_CONTAINER_EXITED })
		}
		return err
	})
	return running, err
}

// Processes returns the process ID of each running container of the pods with a label.
func (r *Runtime) Processes(ctx context.Context, label, value string) (pids []int, err error) {
	err = r.call(ctx, askTimeout, func(ctx context.Context, c *connection) error {
		pods, err := readyPods(ctx, c, label, value)
		for _, pod := range pods {
			list, err := c.runtime.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
				PodSandboxId: pod.GetId(), State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
			}})
			if err != nil {
				return err
			}
			for _, container := range list.GetContainers() {
				status, err := c.runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: container.GetId(), Verbose: true})
				if err != nil {
					return err
				}
				var info struct{ PID int }
				if json.Unmarshal([]byte(status.GetInfo()["info"]), &info) == nil && info.PID != 0 {
					pids = append(pids, info.PID)
				}
			}
		}
		return err
	})
	return pids, err
}
