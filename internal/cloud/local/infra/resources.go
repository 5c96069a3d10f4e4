package infra

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/local"
	"github.com/keelson/keelson/internal/cloud/local/api"
	"github.com/keelson/keelson/internal/cloud/local/daemon"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/release/cache"
	"github.com/keelson/keelson/internal/stored/state"
)

const storePolicyID engine.ID = "store-policy/control-plane"

func (c *Cluster) networkID() engine.ID      { return engine.ID("network/" + c.ref.Name) }
func groupID(name string) engine.ID          { return engine.ID("group/" + name) }
func volumeID(etcd, member string) engine.ID { return engine.ID("volume/" + etcd + "-" + member) }

// Resources implements cloud.Infra. The network comes with the daemon, and so with the balancer.
func (c *Cluster) Resources(_ context.Context, model cloud.Model) ([]engine.Resource, error) {
	settings, err := c.settings()
	if err != nil {
		return nil, err
	}
	vms := slices.ContainsFunc(model.Groups, func(g cloud.Group) bool { return g.Spec.Spec.Local.Driver == local.QEMU })
	repairs := slices.ContainsFunc(model.Groups, cloud.Group.AutoRepaired)
	read := shared(c.status)
	resources := []engine.Resource{c.storePolicy(vms, repairs), c.resource(read, c.networkID(), func(state *api.State) (*engine.Change, error) {
		return c.planNetwork(state, settings)
	})}
	zones := map[string]string{}
	for _, group := range model.Groups {
		template := c.template(group, model.SSHKeys)
		zones[group.Name] = template.Zones[0]
		resources = append(resources, c.resource(read, groupID(group.Name), func(state *api.State) (*engine.Change, error) {
			return c.planGroup(state, template), nil
		}))
	}
	for _, wanted := range model.Volumes {
		volume := api.Volume{
			Volume: cloud.Volume{Etcd: wanted.Etcd, Member: wanted.Member.Name, Zone: zones[wanted.Member.InstanceGroup]},
			GiB:    cmp.Or(wanted.Member.VolumeSize, defaultGiB),
		}
		resources = append(resources, c.resource(read, volumeID(volume.Etcd, volume.Member), func(state *api.State) (*engine.Change, error) {
			return c.planVolume(state.VolumeOf(volume.Etcd, volume.Member), volume)
		}))
	}
	return resources, nil
}

func (c *Cluster) resource(read readStatus, id engine.ID, plan func(*api.State) (*engine.Change, error)) engine.Resource {
	resource := engine.Func{Name: id, Compare: func(ctx context.Context) (*engine.Change, error) {
		status, err := read(ctx)
		if err != nil {
			return nil, err
		}
		return plan(&status.State)
	}}
	if resource.Requires = []engine.ID{c.networkID()}; id == c.networkID() {
		resource.Requires = []engine.ID{storePolicyID}
	}
	return resource
}

// storePolicy restarts a daemon that another release started, if it lets the control plane write other keys than this one would,
// or if the cluster has VMs or repairs and it knows none.
func (c *Cluster) storePolicy(vms, repairs bool) engine.Resource {
	return engine.Func{Name: storePolicyID, Compare: func(ctx context.Context) (*engine.Change, error) {
		status, err := c.status(ctx)
		if err != nil || status.Version == 0 {
			return nil, err
		}
		const path = "controlPlaneWrites"
		have, want := fields{{path, cmp.Or(status.Writable, "everything")}}, fields{{path, state.ControlPlaneWrites(c.ref.UID).String()}}
		if vms {
			have, want = append(have, [2]string{"daemonRunsVMs", strconv.FormatBool(status.VMs)}), append(want, [2]string{"daemonRunsVMs", "true"})
		}
		if repairs {
			have, want = append(have, [2]string{"daemonReplaces", strconv.FormatBool(status.Replaces)}), append(want, [2]string{"daemonReplaces", "true"})
		}
		return change(have, want, func(ctx context.Context) error {
			if err := c.dir.Stop(ctx); err != nil {
				return err
			}
			return c.ensureDaemon(ctx)
		}), nil
	}}
}

// fields is how a resource is shown and compared: paths, each with its value.
type fields [][2]string

// change returns nil if nothing differs. Without have, the resource is created.
func change(have, want fields, apply func(context.Context) error) *engine.Change {
	result := &engine.Change{Action: engine.Update, Apply: apply}
	if have == nil {
		result.Action, have = engine.Create, make(fields, len(want))
	}
	for i, field := range want {
		if have[i][1] != field[1] {
			result.Diff = append(result.Diff, engine.Field{Path: field[0], From: have[i][1], To: field[1]})
		}
	}
	if len(result.Diff) == 0 {
		return nil
	}
	return result
}

func (c *Cluster) settings() (api.Settings, error) {
	s := &c.ref.Spec.Spec
	cidr, problems := network(s)
	if err := problems.Err(); err != nil {
		return api.Settings{}, err
	}
	cacheDir, err := cache.Dir()
	settings := api.Settings{
		Cluster: c.ref.Name, UID: c.ref.UID, StoreURL: c.ref.StoreURL, Blobs: cache.Blobs(cacheDir), CIDR: cidr, Egress: s.Local.Egress, IPv6: cloud.HasIPv6(s),
	}
	for _, text := range iplist.Split(s.PodCIDR + "," + s.ServiceClusterIPRange) {
		if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is4() {
			settings.Inside = append(settings.Inside, prefix.Masked())
		}
	}
	return settings, err
}

func (c *Cluster) planNetwork(state *api.State, want api.Settings) (*engine.Change, error) {
	show := func(s api.Settings) fields {
		return fields{
			{"cidr", s.CIDR.String()}, {"egress", strconv.FormatBool(s.Egress)}, {"podsAndServices", join(s.Inside)},
			{"ipv6", map[bool]string{true: local.NetworkIPv6}[s.IPv6]}, {"store", s.StoreURL}, {"assets", s.Blobs},
		}
	}
	var have fields
	if state.Version != 0 {
		if have = show(state.Settings); state.Settings.CIDR != want.CIDR {
			return nil, fmt.Errorf("networkCIDR cannot change from %s to %s", state.Settings.CIDR, want.CIDR)
		}
	}
	return change(have, show(want), func(ctx context.Context) error {
		if err := c.preflight(); err != nil {
			return err
		}
		if err := c.dir.Create(want); err != nil {
			return err
		}
		return Do(ctx, c, api.Configure, want)
	}), nil
}

func (c *Cluster) template(group cloud.Group, sshKeys []string) api.Template {
	s := group.Spec.Spec
	template := api.Template{
		Name: group.Name, Role: group.Role, Min: group.Min, Max: group.Max, Type: s.MachineType, Zones: s.Zones,
		Image: group.Image.ID, UserData: group.UserData, SSHKeys: sshKeys, Fingerprint: group.Fingerprint, AutoRepair: group.AutoRepaired(),
		VM: api.VM{CPUs: s.Local.VM.CPUs, MemoryGiB: s.Local.VM.MemoryGiB, NVMe: s.Local.VM.Disks == "nvme"},
	}
	for _, subnet := range c.ref.Spec.Spec.Subnets {
		if len(s.Zones) == 0 && slices.Contains(s.Subnets, subnet.Name) {
			template.Zones = append(template.Zones, subnet.Zone)
		}
	}
	if len(template.Zones) == 0 {
		template.Zones = []string{local.Zone}
	}
	for _, volume := range s.Volumes {
		template.Disks = append(template.Disks, api.Disk{Device: volume.Device, GiB: cmp.Or(volume.Size, defaultGiB)})
	}
	return template
}

func (c *Cluster) planGroup(state *api.State, want api.Template) *engine.Change {
	group, built := state.Groups[want.Name], isBuilt(want.Image)
	show := func(t api.Template, count int) fields {
		return fields{
			{"role", string(t.Role)}, {"minSize", strconv.Itoa(t.Min)}, {"maxSize", strconv.Itoa(t.Max)}, {"machines", strconv.Itoa(count)},
			{"image", t.Image}, {"machineType", t.Type}, {"vm", t.VM.String()}, {"zones", join(t.Zones)}, {"volumes", join(t.Disks)},
			{"userData", short(string(t.UserData))}, {"sshKeys", short(join(t.SSHKeys))}, {"fingerprint", t.Fingerprint},
			{"autoRepair", map[bool]string{true: "true"}[t.AutoRepair]},
		}
	}
	var have fields
	count := want.Min
	if group != nil {
		now := group.Template
		if _, err := os.Stat(now.Root); built && now.Image == want.Image && err != nil {
			now.Image += " (gone from the cache)"
		}
		have, count = show(now, group.Desired), max(group.Desired, want.Min)
	}
	return change(have, show(want, count), func(ctx context.Context) (err error) {
		if want.VM != (api.VM{}) {
			if err := daemon.CheckVMs(); err != nil {
				return err
			}
		}
		if filepath.IsAbs(want.Image) {
			want.Root = want.Image
		} else if built {
			if want.Root, err = c.builtRoot(ctx, state, want.Image); err != nil {
				return err
			}
		}
		return Do(ctx, c, api.PutGroup, want)
	})
}

func (c *Cluster) planVolume(volume *api.Volume, want api.Volume) (*engine.Change, error) {
	show := func(v api.Volume) fields { return fields{{"zone", v.Zone}, {"size", fmt.Sprintf("%d GiB", v.GiB)}} }
	var have fields
	if volume != nil {
		if have = show(*volume); volume.Zone != want.Zone || volume.GiB > want.GiB {
			return nil, fmt.Errorf("%s has %d GiB in %s, and cannot shrink or move to become %d GiB in %s", volume.ID, volume.GiB, volume.Zone, want.GiB, want.Zone)
		}
	}
	return change(have, show(want), func(ctx context.Context) error { return Do(ctx, c, api.PutVolume, want) }), nil
}

func join[T any](values []T) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = fmt.Sprint(value)
	}
	return strings.Join(texts, ", ")
}

// short stands for a text that is too long to show.
func short(text string) string {
	if text == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("sha256:%x", sum[:8])
}
