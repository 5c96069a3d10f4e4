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
	"github.com/keelson/keelson/internal/cloud/resource"
)

// maxInline is how many characters a role's inline policies may have together.
const maxInline = 10240

// ownPolicy names the inline policy that Keelson writes.
const ownPolicy = "keelson"

// role is an IAM role as it should be.
type role struct {
	key            string
	needs          []*ref
	Name, Boundary string
	Trust          policy.Statement
	// Inline holds the statements of each inline policy, by its name.
	Inline   map[string][]json.RawMessage
	Attached []string
}

func iamTags(list []iamtypes.Tag) tags {
	return tagsOf(list, func(t iamtypes.Tag) (k, v *string) { return t.Key, t.Value })
}

func (t tags) iam() []iamtypes.Tag {
	return as(t, func(k, v *string) iamtypes.Tag { return iamtypes.Tag{Key: k, Value: v} })
}

func (c *cluster) roleDescription() string { return "Keelson cluster " + c.ref.UID }

func (c *cluster) roleKind() *kind[role, iamtypes.Role] {
	return &kind[role, iamtypes.Role]{
		name: "role", load: c.loadRoles, remove: c.removeRole, share: c.shareRole,
		retag: func(ctx context.Context, name string, set tags, unset []string) error {
			if len(unset) > 0 {
				return only(c.iam.UntagRole(ctx, &iam.UntagRoleInput{RoleName: &name, TagKeys: unset}))
			}
			return only(c.iam.TagRole(ctx, &iam.TagRoleInput{RoleName: &name, Tags: set.iam()}))
		},
		shows: func(w role) settings {
			shown := settings{"name": w.Name, "trust": string(encoded(w.Trust)[0]), "permissionsBoundary": w.Boundary, "attached": joined(w.Attached)}
			for name, statements := range w.Inline {
				shown["policy "+name] = fmt.Sprintf("%d statements, digest %s", len(statements), naming.Digest(document(statements)))
			}
			return shown
		},
		create: func(ctx context.Context, w role, t tags) (string, error) {
			return w.Name, only(c.iam.CreateRole(ctx, &iam.CreateRoleInput{
				RoleName: &w.Name, AssumeRolePolicyDocument: new(document(encoded(w.Trust))), Description: new(c.roleDescription()), PermissionsBoundary: given(w.Boundary), Tags: t.iam(),
			}))
		},
		compare: func(ctx context.Context, d *resource.Diff, w role, have iamtypes.Role) error {
			trust := document(encoded(w.Trust))
			comparePolicy(d, "trust", val(have.AssumeRolePolicyDocument), trust, func(ctx context.Context) error {
				return only(c.iam.UpdateAssumeRolePolicy(ctx, &iam.UpdateAssumeRolePolicyInput{RoleName: &w.Name, PolicyDocument: &trust}))
			})
			d.Update("permissionsBoundary", val(val(have.PermissionsBoundary).PermissionsBoundaryArn), w.Boundary, func(ctx context.Context) error {
				if w.Boundary == "" {
					return only(c.iam.DeleteRolePermissionsBoundary(ctx, &iam.DeleteRolePermissionsBoundaryInput{RoleName: &w.Name}))
				}
				return only(c.iam.PutRolePermissionsBoundary(ctx, &iam.PutRolePermissionsBoundaryInput{RoleName: &w.Name, PermissionsBoundary: &w.Boundary}))
			})
			return c.comparePolicies(ctx, d, w)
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
		if val(r.Description) == c.roleDescription() || strings.HasSuffix(f.name, "."+c.ref.Name) || slices.Contains(c.machineRoleNames(), f.name) || c.mayHaveInherited(f.name) {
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

// size returns how many characters its inline policies have together.
func (r role) size() (size int) {
	for _, statements := range r.Inline {
		size += len(document(statements))
	}
	return size
}

func (b *builder) addRole(r role) *ref {
	maps.DeleteFunc(r.Inline, func(_ string, statements []json.RawMessage) bool { return len(statements) == 0 })
	if size := r.size(); size > maxInline {
		b.refuse(fmt.Errorf("the policies of the role %s have %d characters, and AWS allows %d; move statements to a managed policy and attach that", r.Name, size, maxInline))
	}
	r.Boundary = b.spec.IAM.PermissionsBoundary
	b.theirs = append(b.theirs, without(append(r.Attached, r.Boundary), []string{""})...)
	return add(b, b.roles, want[role]{Key: r.key, Name: r.Name, needs: r.needs, Spec: r})
}

// comparePolicies takes away whatever the spec does not give: no controller adds to a role.
func (c *cluster) comparePolicies(ctx context.Context, d *resource.Diff, r role) error {
	inline, attached, err := c.policiesOf(ctx, &r.Name)
	if err != nil {
		return err
	}
	if c.keepsKopsPolicy() && r.Inline[ownPolicy] != nil && slices.Contains(inline, r.Name) { // That policy has the role's name.
		inline = without(inline, []string{r.Name})
		if err := c.checkRoom(ctx, r); err != nil {
			return err
		}
	}
	if err := c.compareInline(ctx, d, r, inline); err != nil {
		return err
	}
	for _, arn := range without(attached, r.Attached) {
		d.Update("attached", arn, "", func(ctx context.Context) error {
			return gone(c.iam.DetachRolePolicy(ctx, &iam.DetachRolePolicyInput{RoleName: &r.Name, PolicyArn: &arn}))
		})
	}
	for _, arn := range without(r.Attached, attached) {
		d.Update("attached", "", arn, func(ctx context.Context) error {
			return only(c.iam.AttachRolePolicy(ctx, &iam.AttachRolePolicyInput{RoleName: &r.Name, PolicyArn: &arn}))
		})
	}
	return nil
}

// compareInline makes those of the role's policies that are named the wanted ones.
func (c *cluster) compareInline(ctx context.Context, d *resource.Diff, r role, inline []string) (err error) {
	wanted := slices.Sorted(maps.Keys(r.Inline))
	for _, name := range without(inline, wanted) {
		d.Update("policy", name, "", func(ctx context.Context) error {
			return gone(c.iam.DeleteRolePolicy(ctx, &iam.DeleteRolePolicyInput{RoleName: &r.Name, PolicyName: &name}))
		})
	}
	for _, name := range wanted {
		var have *iam.GetRolePolicyOutput
		if slices.Contains(inline, name) {
			if have, err = c.iam.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &r.Name, PolicyName: &name}); err != nil {
				return err
			}
		}
		text := document(r.Inline[name])
		comparePolicy(d, "policy "+name, val(val(have).PolicyDocument), text, func(ctx context.Context) error {
			return only(c.iam.PutRolePolicy(ctx, &iam.PutRolePolicyInput{RoleName: &r.Name, PolicyName: &name, PolicyDocument: &text}))
		})
	}
	return nil
}
