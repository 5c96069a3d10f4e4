package infra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/engine"
)

func (c *cluster) describeVolumes(ctx context.Context, filters []ec2types.Filter) ([]found[ec2types.Volume], error) {
	type f = found[ec2types.Volume]
	listed, err := all(ctx, ec2.NewDescribeVolumesPaginator(c.ec2, &ec2.DescribeVolumesInput{Filters: filters}), func(page *ec2.DescribeVolumesOutput) []f {
		return each(page.Volumes, func(v ec2types.Volume) f { return f{item: v, id: val(v.VolumeId), tags: ec2Tags(v.Tags)} })
	})
	return slices.DeleteFunc(listed, func(v f) bool { return deleted(v.item.State) }), err
}

func deleted(state ec2types.VolumeState) bool {
	return state == ec2types.VolumeStateDeleting || state == ec2types.VolumeStateDeleted
}

func (c *cluster) volumeKind() *kind[ec2.CreateVolumeInput, ec2types.Volume] {
	return &kind[ec2.CreateVolumeInput, ec2types.Volume]{
		name: "volume", uses: "security-group", retag: c.retagEC2, precious: true, share: c.shareVolume,
		load: func(ctx context.Context) ([]found[ec2types.Volume], error) {
			if c.inheriting() {
				return c.describeVolumes(ctx, c.mine())
			}
			return c.describeVolumes(ctx, append(c.mine(), where("tag-key", names.TagMember)...))
		},
		remove: func(ctx context.Context, f found[ec2types.Volume]) error {
			return gone(c.ec2.DeleteVolume(ctx, &ec2.DeleteVolumeInput{VolumeId: &f.id}))
		},
		shows: flat[ec2.CreateVolumeInput],
		create: func(ctx context.Context, w ec2.CreateVolumeInput, t tags) (string, error) {
			return c.once(t, "volume", func(token *string) (string, error) {
				w.ClientToken, w.TagSpecifications = token, t.on(ec2types.ResourceTypeVolume)
				out, err := c.ec2.CreateVolume(ctx, &w)
				if err != nil || deleted(out.State) {
					return "", err
				}
				return val(out.VolumeId), nil
			})
		},
		compare: func(ctx context.Context, d *resource.Diff, w ec2.CreateVolumeInput, have ec2types.Volume) error {
			switch have.State {
			case ec2types.VolumeStateCreating: // with a key that it cannot use, it vanishes from this state
				return engine.Transient(errors.New("it is being created"))
			case ec2types.VolumeStateError:
				return fmt.Errorf("AWS reports %s as failed; delete it and update again", val(have.VolumeId))
			}
			c.dropManagerTags(d, have)
			modify := recast[ec2.ModifyVolumeInput](w)
			wanted := flat(modify)
			current := among(flat(have), wanted)
			if maps.Equal(current, wanted) {
				return nil
			}
			if underWay, err := c.modifying(ctx, have.VolumeId, modify); err != nil || underWay {
				return err
			}
			d.Settings(current, wanted)
			modify.VolumeId = have.VolumeId
			d.Then(func(ctx context.Context) error { return only(c.ec2.ModifyVolume(ctx, modify)) })
			return nil
		},
	}
}

func (b *builder) addVolumes() {
	for _, v := range b.model.Volumes {
		i := slices.IndexFunc(b.model.Groups, func(g cloud.Group) bool { return g.Name == v.Member.InstanceGroup })
		if i < 0 {
			b.refuse(fmt.Errorf("etcd %s: member %s has no group", v.Etcd, v.Member.Name))
			continue
		}
		b.addVolume(v, subnetNamed(b.spec, b.model.Groups[i].Spec.Spec.Subnets[0]).Zone)
	}
}

func (b *builder) addVolume(v cloud.VolumeSpec, zone string) {
	m, key := v.Member, v.Member.Name+".etcd-"+v.Etcd
	in := ec2.CreateVolumeInput{
		AvailabilityZone: &zone, Size: new(int32(m.VolumeSize)), VolumeType: ec2types.VolumeType(m.VolumeType),
		Iops: given(int32(m.VolumeIOPS)), Throughput: given(int32(m.VolumeThroughput)), Encrypted: new(on(m.EncryptedVolume)), KmsKeyId: given(m.KMSKeyID),
	}
	b.checks = append(b.checks, func(ctx context.Context) error {
		have, err := find(ctx, b.cluster, b.volumes, key)
		if have == nil {
			return err
		}
		if err := checkVolume(have.item, in); err != nil {
			return fmt.Errorf("etcd %s, member %s: the volume %s %w", v.Etcd, m.Name, have.id, err)
		}
		return nil
	})
	add(b, b.volumes, want[ec2.CreateVolumeInput]{Key: key, Tags: tags{names.TagEtcd: v.Etcd, names.TagMember: m.Name}, Spec: in})
}

// checkVolume refuses what a volume cannot do.
func checkVolume(have ec2types.Volume, in ec2.CreateVolumeInput) error {
	switch key := val(in.KmsKeyId); {
	case val(have.Size) > val(in.Size):
		return fmt.Errorf("has %d GiB and cannot shrink to %d; set volumeSize to %[1]d or more", val(have.Size), val(in.Size))
	case val(have.AvailabilityZone) != val(in.AvailabilityZone):
		return fmt.Errorf("is in %s and cannot move to %s; add a member with a new group, and remove this one", val(have.AvailabilityZone), val(in.AvailabilityZone))
	case val(in.Encrypted) && !val(have.Encrypted), isKeyARN(key) && key != val(have.KmsKeyId):
		return errors.New("cannot change its encryption; add a member with a new group, and remove this one")
	}
	return nil
}

// modifying reports whether this very change is under way. Until it is done, the volume reads as before.
func (c *cluster) modifying(ctx context.Context, id *string, to *ec2.ModifyVolumeInput) (bool, error) {
	changes, err := all(ctx, ec2.NewDescribeVolumesModificationsPaginator(c.ec2, &ec2.DescribeVolumesModificationsInput{Filters: where("volume-id", *id)}),
		func(page *ec2.DescribeVolumesModificationsOutput) []ec2types.VolumeModification {
			return page.VolumesModifications
		})
	return slices.ContainsFunc(changes, func(m ec2types.VolumeModification) bool {
		target := flat(ec2.ModifyVolumeInput{Size: m.TargetSize, VolumeType: m.TargetVolumeType, Iops: m.TargetIops, Throughput: m.TargetThroughput})
		return (m.ModificationState == "modifying" || m.ModificationState == "optimizing") && maps.Equal(among(target, flat(to)), flat(to))
	}), err
}

func isKeyARN(key string) bool {
	return strings.HasPrefix(key, "arn:") && strings.Contains(key, ":key/")
}
