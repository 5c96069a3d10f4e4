package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/local"
	"github.com/keelson/keelson/internal/cloud/local/api"
	"github.com/keelson/keelson/internal/cloud/local/daemon"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
)

// Capabilities implements cloud.Infra.
func (c *Cluster) Capabilities() cloud.Capabilities {
	return cloud.Capabilities{Preflight: c.checks, Tunnel: c.tunnel, SSHUser: sshUser, CommandLine: c.commandLine, Bake: c.bake}
}

// checks are the same for every update, since any may start a machine.
func (c *Cluster) checks(cloud.Intent) []cloud.Check {
	return []cloud.Check{{Name: "this computer", Run: func(_ context.Context, found *cloud.Findings) error {
		if err := c.preflight(); err != nil {
			found.Add(cloud.FailedHere, err.Error(), "")
		}
		return nil
	}}}
}

// preflight reports what this host lacks to run the cluster.
func (c *Cluster) preflight() error {
	if err := daemon.Check(); err != nil {
		return err
	}
	if _, err := exec.LookPath("nft"); err != nil && c.ref.Spec.Spec.Local.Egress {
		return errors.New("local.egress needs the program nft: install it with `apt-get install nftables`")
	}
	if c.ref.Spec.Spec.Local.Driver == local.QEMU {
		return daemon.CheckVMs()
	}
	return nil
}

// Platform implements cloud.Infra.
func (*Cluster) Platform(context.Context) (cloud.Platform, error) {
	return cloud.Platform{
		AssetsURL:     api.ServiceURL + api.StorePath + state.AssetsPrefix,
		StoreURL:      api.ServiceURL + strings.TrimSuffix(api.StorePath, "/"),
		BundleURL:     api.ServiceURL + api.BlobsPath,
		Fetch:         `curl --fail --silent --show-error --noproxy '*' --connect-timeout 5 --speed-time 30 --output "$2" "$1"`,
		MetadataCIDRs: []string{api.ServiceAddress + "/32"},
	}, nil
}

// Outputs implements cloud.Infra.
func (c *Cluster) Outputs(ctx context.Context) (cloud.Outputs, error) {
	status, err := c.status(ctx)
	if err != nil || len(status.Ports) == 0 {
		return cloud.Outputs{}, err
	}
	outputs := cloud.Outputs{
		API:       fmt.Sprintf("127.0.0.1:%d", status.Ports[nodeconfig.APIPort]),
		Protokube: fmt.Sprintf("127.0.0.1:%d", status.Ports[nodeconfig.ProtokubePort]),
		Internal:  api.BalancerAddress,
	}
	for _, volume := range status.AllVolumes() {
		outputs.Volumes = append(outputs.Volumes, cloud.Volume{ID: volume.ID, Etcd: volume.Etcd, Member: volume.Member})
	}
	return outputs, nil
}

// Owned implements cloud.Infra. Removing the network removes all else too, so it alone is listed
// for a cluster whose daemon cannot run, or whose creation or deletion was cut short.
func (c *Cluster) Owned(ctx context.Context) ([]cloud.Owned, error) {
	if _, err := os.Stat(string(c.dir)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	proof := "in " + string(c.dir)
	owned := []cloud.Owned{{ID: c.networkID(), Proof: proof, Remove: c.dir.Destroy}}
	if _, err := c.dir.Read(); errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	status, err := c.status(ctx)
	if err != nil {
		_, _ = fmt.Fprintln(c.ref.Progress, "Warning:", err)
		return owned, ctx.Err()
	}
	holds := map[string][]engine.ID{}
	for _, volume := range status.AllVolumes() {
		id := volumeID(volume.Etcd, volume.Member)
		if holder := status.Machines[volume.Holder]; holder != nil {
			holds[holder.Group] = append(holds[holder.Group], id)
		}
		owned = append(owned, cloud.Owned{ID: id, Uses: []engine.ID{c.networkID()}, Proof: proof,
			Remove: func(ctx context.Context) error { return c.discard(ctx, api.DeleteVolume, volume.ID) }})
	}
	for _, name := range slices.Sorted(maps.Keys(status.Groups)) {
		owned = append(owned, cloud.Owned{ID: groupID(name), Uses: append(holds[name], c.networkID()), Proof: proof,
			Remove: func(ctx context.Context) error { return c.discard(ctx, api.DeleteGroup, name) }})
	}
	return owned, nil
}

// discard removes something, unless the whole cluster is gone.
func (c *Cluster) discard(ctx context.Context, call api.Call[string, api.None], name string) error {
	if _, err := c.dir.Read(); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return Do(ctx, c, call, name)
}

// Groups implements cloud.Fleet.
func (c *Cluster) Groups(ctx context.Context) ([]cloud.GroupStatus, error) {
	status, err := c.status(ctx)
	if err = cmp.Or(err, engine.Transient(status.Fault(api.FaultAPI))); err != nil {
		return nil, err
	}
	var groups []cloud.GroupStatus
	for _, name := range slices.Sorted(maps.Keys(status.Groups)) {
		group := status.Groups[name]
		groups = append(groups, cloud.GroupStatus{
			Name: name, Role: group.Role, Min: group.Min, Max: group.Max, Desired: group.Desired,
			Machines:    slices.DeleteFunc(status.AllMachines(), func(m cloud.Machine) bool { return m.Group != name }),
			LaunchError: group.LaunchError, LaunchErrorSince: group.LaunchErrorSince,
		})
	}
	return groups, nil
}

// Surge implements cloud.Fleet.
func (c *Cluster) Surge(ctx context.Context, group string, count int) error {
	return Do(ctx, c, api.Surge, api.Count{Group: group, Count: count})
}

// Remove implements cloud.Fleet.
func (c *Cluster) Remove(ctx context.Context, machine cloud.Machine, shrink bool) error {
	return Do(ctx, c, api.Remove, api.Removal{ID: machine.ID, Shrink: shrink})
}

// Console implements cloud.Fleet.
func (c *Cluster) Console(ctx context.Context, machine cloud.Machine) ([]byte, error) {
	return Call(ctx, c, api.Console, machine.ID)
}
