package infra

import (
	"context"
	"fmt"
	"path"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

func (c *cluster) machineRoleNames() []string {
	return each([]nodeconfig.Role{nodeconfig.ControlPlane, nodeconfig.Worker, nodeconfig.APIServer, nodeconfig.Bastion}, c.machineRoleName)
}

type profileSpec struct{ Name, Role string }

func (c *cluster) profileKind() *kind[profileSpec, iamtypes.InstanceProfile] {
	type f = found[iamtypes.InstanceProfile]
	return &kind[profileSpec, iamtypes.InstanceProfile]{
		name: "instance-profile", uses: "role",
		load: func(ctx context.Context) (listed []f, err error) {
			for _, name := range c.machineRoleNames() {
				out, err := c.iam.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &name})
				if err == nil {
					listed = append(listed, f{item: *out.InstanceProfile, id: name, name: name, tags: iamTags(out.InstanceProfile.Tags)})
				} else if !absent(err) {
					return nil, err
				}
			}
			return listed, nil
		},
		retag: func(ctx context.Context, name string, set tags, unset []string) error {
			if len(unset) > 0 {
				return only(c.iam.UntagInstanceProfile(ctx, &iam.UntagInstanceProfileInput{InstanceProfileName: &name, TagKeys: unset}))
			}
			return only(c.iam.TagInstanceProfile(ctx, &iam.TagInstanceProfileInput{InstanceProfileName: &name, Tags: set.iam()}))
		},
		remove: func(ctx context.Context, p f) error {
			if err := c.emptyProfile(ctx, p.item); err != nil {
				return err
			}
			return gone(c.iam.DeleteInstanceProfile(ctx, &iam.DeleteInstanceProfileInput{InstanceProfileName: &p.id}))
		},
		shows: func(w profileSpec) settings { return settings{"name": w.Name} },
		create: func(ctx context.Context, w profileSpec, t tags) (string, error) {
			return w.Name, only(c.iam.CreateInstanceProfile(ctx, &iam.CreateInstanceProfileInput{InstanceProfileName: &w.Name, Tags: t.iam()}))
		},
		compare: func(_ context.Context, d *resource.Diff, w profileSpec, have iamtypes.InstanceProfile) error {
			d.Update("role", joined(each(have.Roles, func(r iamtypes.Role) string { return val(r.RoleName) })), w.Role, func(ctx context.Context) error {
				if err := c.emptyProfile(ctx, have); err != nil {
					return err
				}
				_, err := c.iam.AddRoleToInstanceProfile(ctx, &iam.AddRoleToInstanceProfileInput{InstanceProfileName: &w.Name, RoleName: &w.Role})
				if code(err) == "LimitExceeded" { // a profile holds one role, so an earlier try has worked
					return engine.Transient(err)
				}
				return err
			})
			return nil
		},
	}
}

func (c *cluster) emptyProfile(ctx context.Context, p iamtypes.InstanceProfile) error {
	for _, r := range p.Roles {
		in := &iam.RemoveRoleFromInstanceProfileInput{InstanceProfileName: p.InstanceProfileName, RoleName: r.RoleName}
		if err := gone(c.iam.RemoveRoleFromInstanceProfile(ctx, in)); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) addProfile(r nodeconfig.Role) *ref {
	wanted := b.machineRole(r)
	return add(b, b.profiles, want[profileSpec]{
		Key: wanted.key, Name: wanted.Name, needs: []*ref{b.addRole(wanted)}, Spec: profileSpec{Name: wanted.Name, Role: wanted.Name},
	})
}

// theirProfile refers, by name, to an instance profile of the user's.
func (b *builder) theirProfile(group, profileARN string) *ref {
	name := path.Base(profileARN)
	b.checks = append(b.checks, func(ctx context.Context) error {
		if _, err := b.iam.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &name}); err != nil {
			return fmt.Errorf("group %s: spec.iam.profile: %w", group, err)
		}
		return nil
	})
	return existing(name)
}
