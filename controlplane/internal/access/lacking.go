package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/pkg/spec"
)

// lacking is a cloud without disks or without a balancer. It fills in their outputs, so that no operation need ask.
type lacking struct {
	cloud.Infra
	lacks cloud.Lacks
	spec  *spec.Cluster
	state state.Cluster
}

// Own returns the cloud's own value, without what stands in for the parts that it lacks.
func Own(infra cloud.Infra) cloud.Infra {
	if l, ok := infra.(lacking); ok {
		return l.Infra
	}
	return infra
}

// Outputs implements cloud.Infra.
func (l lacking) Outputs(ctx context.Context) (cloud.Outputs, error) {
	outputs, err := l.Infra.Outputs(ctx)
	if err != nil {
		return outputs, err
	}
	groups, err := l.Groups(ctx)
	if err != nil {
		return outputs, err
	}
	if addresses, hosts := ControlPlane(groups); l.lacks.Balancer && addresses != (iplist.List{}) {
		outputs.ControlPlane, outputs.Hosts, outputs.Internal = addresses, hosts, addresses.All()[0]
		outputs.API = net.JoinHostPort(hosts.All()[0], strconv.Itoa(nodeconfig.APIPort))
		outputs.Protokube = net.JoinHostPort(hosts.All()[0], strconv.Itoa(nodeconfig.ProtokubePort))
	}
	if l.lacks.Disks {
		outputs.Volumes, err = l.directories(ctx, groups)
	}
	return outputs, err
}

// ControlPlane lists the addresses of the control-plane machines that are not going: as machines reach them, and as keelson does.
func ControlPlane(groups []cloud.GroupStatus) (addresses, hosts iplist.List) {
	var inner, outer []string
	for _, g := range groups {
		for _, m := range g.Machines {
			if g.Role == nodeconfig.ControlPlane && m.State != cloud.Terminating && m.Address != "" {
				inner, outer = append(inner, m.Address), append(outer, cmp.Or(m.Public, m.Address))
			}
		}
	}
	slices.Sort(inner)
	slices.Sort(outer)
	return iplist.Of(inner...), iplist.Of(outer...)
}

// directories returns a volume for each of etcd's members. Like a disk, it outlasts its member's place in the spec:
// it is listed as long as its group exists, so that the member can leave, and the group is not removed until it has.
func (l lacking) directories(ctx context.Context, groups []cloud.GroupStatus) ([]cloud.Volume, error) {
	var volumes []cloud.Volume
	for _, etcd := range l.spec.Spec.EtcdClusters {
		for _, m := range etcd.Members {
			volumes = append(volumes, cloud.Volume{ID: "directory-" + etcd.Name + "-" + m.Name, Etcd: etcd.Name, Member: m.Name, Group: m.InstanceGroup})
		}
	}
	stored, _, err := l.state.Outputs().GetOrZero(ctx)
	if errors.As(err, new(*state.Fault)) {
		stored = &state.Outputs{} // A repair makes it again from this answer. A group that only it knew fails below.
	} else if err != nil {
		return nil, err
	}
	for _, old := range stored.Volumes {
		listed := slices.ContainsFunc(volumes, func(v cloud.Volume) bool { return v.ID == old.ID })
		if !listed && slices.ContainsFunc(groups, func(g cloud.GroupStatus) bool { return g.Name == old.Group }) {
			volumes = append(volumes, old)
		}
	}
	for _, g := range groups {
		if g.Role == nodeconfig.ControlPlane && len(g.Machines) > 0 && !slices.ContainsFunc(volumes, func(v cloud.Volume) bool { return v.Group == g.Name }) {
			return nil, fmt.Errorf("group %s may hold etcd's data, and neither the spec nor %s names its members", g.Name, state.OutputsKey)
		}
	}
	return volumes, nil
}
