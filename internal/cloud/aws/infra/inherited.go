package infra

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/aws/platform"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// inheriting reports whether some of the cluster's resources are known by the store's record of them, and not by their tags.
func (c *cluster) inheriting() bool { return c.ref.Inherited.Stage != "" }

// sharing reports whether kOps' workers and controllers may still need what kOps made for them.
func (c *cluster) sharing() bool { return c.inheriting() && c.ref.Inherited.Stage != cloud.Clearing }

// keepsKopsPolicy reports whether a machine or an addon of kOps' may still call AWS with the rights that kOps gave it.
func (c *cluster) keepsKopsPolicy() bool {
	return c.sharing() || c.ref.Inherited.Names != nil && platform.UnmanagedCallers(c.spec)
}

// mayCreate is false for a kind of which a new one could take the place of one of kOps', while kOps can have the cluster back.
func (c *cluster) mayCreate(kind string) bool {
	stage := c.ref.Inherited.Stage
	return !stage.Reversible() ||
		stage == cloud.Borrowed && slices.Contains([]string{"security-group", "target-group", "load-balancer", "launch-template", "key-pair"}, kind)
}

// stays reports whether an update leaves something in place.
func (c *cluster) stays(h holding, wanted bool) bool {
	switch stage := c.ref.Inherited.Stage; {
	case h.Indirect, h.claim != nil && (stage.Reversible() || h.claim.Leftover && c.sharing()):
		return true
	case stage == cloud.Returning:
		return h.kind == "vpc-range" // It is the VPC's, and has no claim of its own.
	}
	return wanted
}

// listed is a kind's listing, in which what the cluster has inherited counts as made by Keelson.
func listed[W, T any](ctx context.Context, c *cluster, k *kind[W, T]) ([]found[T], error) {
	all, err := k.list(ctx)
	return claimed(c, k.name, all), err
}

func claimed[T any](c *cluster, kind string, all []found[T]) []found[T] {
	if !c.inheriting() {
		return all
	}
	all = slices.Clone(all)
	for i, f := range all {
		claim, ok := c.ref.Inherited.Claims[kind+"/"+f.id]
		if !ok || f.claim != nil {
			continue
		}
		counted := tags{names.TagUID: c.ref.UID, tagKey: claim.Key}
		maps.Copy(counted, claim.Tags)
		maps.Copy(counted, f.tags)
		all[i].claim, all[i].carried, all[i].tags, all[i].proof = &claim, f.tags, counted, f.id+" was adopted from kOps"
	}
	return all
}

// actual returns the tags that the cloud has for it.
func (f found[T]) actual() tags {
	if f.claim != nil {
		return f.carried
	}
	return f.tags
}

// nameOf returns the name that is recorded for a resource, or else the usual one.
func (c *cluster) nameOf(kind, key, usual string) string {
	return cmp.Or(c.ref.Inherited.Names[engine.ID(kind+"/"+key)], usual)
}

func (c *cluster) balancerName(kind, key string) string {
	return c.nameOf(kind, key, names.Balancer(c.ref.Name, key))
}

func (c *cluster) machineRoleName(r nodeconfig.Role) string {
	return c.nameOf("role", names.Plural(r), names.Role(c.ref.Name, r))
}

func (c *cluster) accountRoleName(namespace, name string) string {
	return c.nameOf("role", accountKey(namespace, name), names.AccountRole(c.ref.Name, namespace, name))
}

// mayHaveInherited reports whether a role's name is a recorded one, or could be one that kOps shortened.
func (c *cluster) mayHaveInherited(role string) bool {
	const longest = 64
	return slices.Contains(slices.Collect(maps.Values(c.ref.Inherited.Names)), role) ||
		c.inheriting() && (len(role) >= longest-1 || strings.Contains(role, ".sa."))
}
