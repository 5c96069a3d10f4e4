package infra

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/keelson/keelson/internal/cloud/aws/policy"
	"github.com/keelson/keelson/internal/cloud/naming"
)

// maxInline is how many characters a role's inline policies may have together.
const maxInline = 10240

// role is an IAM role as it should be.
type role struct {
	key, name string
	needs     []*ref
	trust     policy.Statement
	// inline holds the statements of each inline policy, by its name.
	inline   map[string][]json.RawMessage
	attached []string
}

func iamTags(list []iamtypes.Tag) tags {
	return tagsOf(list, func(t iamtypes.Tag) (k, v *string) { return t.Key, t.Value })
}

func (t tags) iam() []iamtypes.Tag {
	return as(t, func(k, v *string) iamtypes.Tag { return iamtypes.Tag{Key: k, Value: v} })
}

func (c *cluster) roleDescription() string { return "Keelson cluster " + c.ref.UID }

func (c *cluster) roleKind() *kind[iamtypes.Role] {
	return &kind[iamtypes.Role]{
		name: "role", load: c.loadRoles, remove: c.removeRole,
		retag: func(ctx context.Context, name string, set tags, unset []string) error {
			if len(unset) > 0 {
				return only(c.iam.UntagRole(ctx, &iam.UntagRoleInput{RoleName: &name, TagKeys: unset}))
			}
			return only(c.iam.TagRole(ctx, &iam.TagRoleInput{RoleName: &name, Tags: set.iam()}))
		},
	}
}

// loadRoles asks for the tags of only the likely roles: a listing has none, and an account may have thousands.
func (c *cluster) loadRoles(ctx context.Context) ([]found[iamtypes.Role], error) {
	roles, err := all(ctx, iam.NewListRolesPaginator(c.iam, &iam.ListRolesInput{MaxItems: new(int32(1000))}),
		func(page *iam.ListRolesOutput) []iamtypes.Role { return page.Roles })
	var listed []found[iamtypes.Role]
	for _, r := range roles {
		f := found[iamtypes.Role]{item: r, id: val(r.RoleName), name: val(r.RoleName)}
		if val(r.Description) == c.roleDescription() || strings.HasSuffix(f.name, "."+c.ref.Name) || slices.Contains(c.machineRoleNames(), f.name) {
			out, err := c.iam.GetRole(ctx, &iam.GetRoleInput{RoleName: r.RoleName})
			if absent(err) {
				continue
			} else if err != nil {
				return nil, err
			}
			f.item, f.tags = *out.Role, iamTags(out.Role.Tags)
		}
		listed = append(listed, f)
	}
	return listed, err
}

func (c *cluster) policiesOf(ctx context.Context, role *string) (inline, attached []string, err error) {
	inline, err = all(ctx, iam.NewListRolePoliciesPaginator(c.iam, &iam.ListRolePoliciesInput{RoleName: role}),
		func(page *iam.ListRolePoliciesOutput) []string { return page.PolicyNames })
	if err != nil {
		return nil, nil, err
	}
	attached, err = all(ctx, iam.NewListAttachedRolePoliciesPaginator(c.iam, &iam.ListAttachedRolePoliciesInput{RoleName: role}),
		func(page *iam.ListAttachedRolePoliciesOutput) []string {
			return each(page.AttachedPolicies, func(p iamtypes.AttachedPolicy) string { return val(p.PolicyArn) })
		})
	return inline, attached, err
}

func (c *cluster) removeRole(ctx context.Context, f found[iamtypes.Role]) error {
	inline, attached, err := c.policiesOf(ctx, &f.id)
	if absent(err) {
		return nil
	}
	for _, name := range inline {
		err = cmp.Or(err, gone(c.iam.DeleteRolePolicy(ctx, &iam.DeleteRolePolicyInput{RoleName: &f.id, PolicyName: &name})))
	}
	for _, arn := range attached {
		err = cmp.Or(err, gone(c.iam.DetachRolePolicy(ctx, &iam.DetachRolePolicyInput{RoleName: &f.id, PolicyArn: &arn})))
	}
	if err != nil {
		return err
	}
	return gone(c.iam.DeleteRole(ctx, &iam.DeleteRoleInput{RoleName: &f.id}))
}

func (b *builder) addRole(r role) *ref {
	maps.DeleteFunc(r.inline, func(_ string, statements []json.RawMessage) bool { return len(statements) == 0 })
	size := 0
	for _, statements := range r.inline {
		size += len(document(statements))
	}
	if size > maxInline {
		b.refuse(fmt.Errorf("the policies of the role %s have %d characters, and AWS allows %d; move statements to a managed policy and attach that", r.name, size, maxInline))
	}
	boundary, trust := b.spec.IAM.PermissionsBoundary, document(encoded(r.trust))
	b.theirs = append(b.theirs, without(append(r.attached, boundary), []string{""})...)
	return add(b, b.roles, want[iamtypes.Role]{
		key: r.key, name: r.name, needs: r.needs,
		shows: func() settings {
			shown := settings{"name": r.name, "trust": string(encoded(r.trust)[0]), "permissionsBoundary": boundary, "attached": joined(r.attached)}
			for name, statements := range r.inline {
				shown["policy "+name] = fmt.Sprintf("%d statements, digest %s", len(statements), naming.Digest(document(statements)))
			}
			return shown
		},
		create: func(ctx context.Context, t tags) (string, error) {
			return r.name, only(b.iam.CreateRole(ctx, &iam.CreateRoleInput{
				RoleName: &r.name, AssumeRolePolicyDocument: &trust, Description: new(b.roleDescription()), PermissionsBoundary: given(boundary), Tags: t.iam(),
			}))
		},
		compare: func(ctx context.Context, d *diff, have iamtypes.Role) error {
			d.policy("trust", val(have.AssumeRolePolicyDocument), trust, func(ctx context.Context) error {
				return only(b.iam.UpdateAssumeRolePolicy(ctx, &iam.UpdateAssumeRolePolicyInput{RoleName: &r.name, PolicyDocument: &trust}))
			})
			d.mend("permissionsBoundary", val(val(have.PermissionsBoundary).PermissionsBoundaryArn), boundary, func(ctx context.Context) error {
				if boundary == "" {
					return only(b.iam.DeleteRolePermissionsBoundary(ctx, &iam.DeleteRolePermissionsBoundaryInput{RoleName: &r.name}))
				}
				return only(b.iam.PutRolePermissionsBoundary(ctx, &iam.PutRolePermissionsBoundaryInput{RoleName: &r.name, PermissionsBoundary: &boundary}))
			})
			return b.comparePolicies(ctx, d, r)
		},
	})
}

// comparePolicies takes away whatever the spec does not give: no controller adds to a role.
func (b *builder) comparePolicies(ctx context.Context, d *diff, r role) error {
	inline, attached, err := b.policiesOf(ctx, &r.name)
	if err != nil {
		return err
	}
	wanted := slices.Sorted(maps.Keys(r.inline))
	for _, name := range without(inline, wanted) {
		d.mend("policy", name, "", func(ctx context.Context) error {
			return gone(b.iam.DeleteRolePolicy(ctx, &iam.DeleteRolePolicyInput{RoleName: &r.name, PolicyName: &name}))
		})
	}
	for _, name := range wanted {
		var have *iam.GetRolePolicyOutput
		if slices.Contains(inline, name) {
			if have, err = b.iam.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &r.name, PolicyName: &name}); err != nil {
				return err
			}
		}
		text := document(r.inline[name])
		d.policy("policy "+name, val(val(have).PolicyDocument), text, func(ctx context.Context) error {
			return only(b.iam.PutRolePolicy(ctx, &iam.PutRolePolicyInput{RoleName: &r.name, PolicyName: &name, PolicyDocument: &text}))
		})
	}
	for _, arn := range without(attached, r.attached) {
		d.mend("attached", arn, "", func(ctx context.Context) error {
			return gone(b.iam.DetachRolePolicy(ctx, &iam.DetachRolePolicyInput{RoleName: &r.name, PolicyArn: &arn}))
		})
	}
	for _, arn := range without(r.attached, attached) {
		d.mend("attached", "", arn, func(ctx context.Context) error {
			return only(b.iam.AttachRolePolicy(ctx, &iam.AttachRolePolicyInput{RoleName: &r.name, PolicyArn: &arn}))
		})
	}
	return nil
}
