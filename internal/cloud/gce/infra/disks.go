package infra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/gce/api"
)

// disks declares etcd's. None is ever replaced: a new one would be empty.
func (g *graph) disks() error {
	for _, volume := range g.model.Volumes {
		i := slices.IndexFunc(g.model.Groups, func(group cloud.Group) bool { return group.Name == volume.Member.InstanceGroup })
		if i < 0 {
			return fmt.Errorf("member %s of etcd %s has no group %s", volume.Member.Name, volume.Etcd, volume.Member.InstanceGroup)
		}
		name, zone := g.Names.Of("etcd", volume.Etcd, volume.Member.Name), g.model.Groups[i].Spec.Spec.Zones[0]
		for _, it := range g.found {
			if _, ours := g.Mark(it.Description); ours && it.id() == id(kindDisk, name) && path.Base(it.Zone) != zone {
				return fmt.Errorf("group %s cannot move to %s: the disk of its etcd member %s is in %s; add a member there, then remove this one",
					volume.Member.InstanceGroup, zone, volume.Member.Name, path.Base(it.Zone))
			}
		}
		g.disk(name, zone, volume)
	}
	return nil
}

func (g *graph) disk(name, zone string, volume cloud.VolumeSpec) {
	mark, v := g.Names.Mark(), memberDisk(volume.Member)
	mark.Etcd, mark.Member = volume.Etcd, volume.Member.Name
	want := &compute.Disk{
		Name: name, Description: mark.String(), Labels: g.labels(nil), Type: g.link("zones", zone, "diskTypes", v.Type),
		SizeGb: int64(v.Size), ProvisionedIops: int64(v.IOPS), ProvisionedThroughput: int64(v.Throughput),
	}
	// The cloud chooses the performance that the spec leaves out.
	performance := func(d *compute.Disk) (p compute.Disk, fields []string) {
		if v.IOPS != 0 {
			p.ProvisionedIops, fields = d.ProvisionedIops, append(fields, "provisionedIops")
		}
		if v.Throughput != 0 {
			p.ProvisionedThroughput, fields = d.ProvisionedThroughput, append(fields, "provisionedThroughput")
		}
		return p, fields
	}
	g.add(&resource[compute.Disk]{
		cluster: g.cluster, id: id(kindDisk, name), want: want,
		view: func(d *compute.Disk) *compute.Disk {
			view, _ := performance(d)
			view.Type, view.SizeGb, view.Labels = d.Type, d.SizeGb, ownLabels(d.Labels)
			return &view
		},
		get: func(ctx context.Context) api.Getter[compute.Disk] {
			return g.Disks.Get(g.Project, zone, name).Context(ctx)
		},
		insert: func(ctx context.Context) api.Call { return g.Disks.Insert(g.Project, zone, want).Context(ctx) },
		update: func(have *compute.Disk) (steps []step, err error) {
			switch {
			case have.Type != want.Type:
				return nil, errors.New("a disk's type cannot change; set volumeType to the one that it has")
			case have.SizeGb > want.SizeGb:
				return nil, errors.New("a disk cannot shrink")
			case have.SizeGb < want.SizeGb:
				steps = append(steps, call(func(ctx context.Context) api.Call {
					return g.Disks.Resize(g.Project, zone, name, &compute.DisksResizeRequest{SizeGb: want.SizeGb}).Context(ctx)
				}))
			}
			from, _ := performance(have)
			if to, fields := performance(want); from.ProvisionedIops != to.ProvisionedIops || from.ProvisionedThroughput != to.ProvisionedThroughput {
				to.Name = name
				steps = append(steps, call(func(ctx context.Context) api.Call {
					return g.Disks.Update(g.Project, zone, name, &to).UpdateMask(strings.Join(fields, ",")).Context(ctx)
				}))
			}
			if !maps.Equal(ownLabels(have.Labels), want.Labels) {
				labels := &compute.ZoneSetLabelsRequest{Labels: relabel(have.Labels, want.Labels), LabelFingerprint: have.LabelFingerprint}
				steps = append(steps, call(func(ctx context.Context) api.Call {
					return g.Disks.SetLabels(g.Project, zone, name, labels).Context(ctx)
				}))
			}
			return steps, nil
		},
	})
}
