package infra

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/naming"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/engine"
)

const (
	tagKey = names.TagKey
	// tagLedger lists the tags that Keelson set, so that it removes no tag of anyone else's.
	tagLedger = "keelson.dev/tags"

	maxTags     = 50
	maxTagKey   = 127
	maxTagValue = 256
)

type tags map[string]string

// made reports whether tags prove that Keelson made a resource for this cluster.
func (c *cluster) made(t tags) bool { return t[names.TagUID] == c.ref.UID && t[tagKey] != "" }

// common returns the tags of all that is the cluster's, over its cloudLabels and the given ones.
func (c *cluster) common(more tags) tags {
	t := tags{}
	maps.Copy(t, c.spec.CloudLabels)
	maps.Copy(t, more)
	t[names.TagUID], t[names.TagClusterID], t[names.ClusterTag(c.ref.Name)] = c.ref.UID, names.ClusterID(c.ref.Name), "owned"
	return t
}

// tagsFor returns all tags of a resource.
func (c *cluster) tagsFor(key string, more tags) tags {
	t := c.common(more)
	t["Name"] = cmp.Or(t["Name"], naming.Fit(key+"."+c.ref.Name, maxTagValue))
	t[tagKey] = key
	t[tagLedger] = ledger(slices.Collect(maps.Keys(t)))
	return t
}

func (t tags) check(owner string) error {
	if len(t) > maxTags {
		return fmt.Errorf("%s would have %d tags, and AWS allows %d; use fewer cloudLabels", owner, len(t), maxTags)
	}
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if utf8.RuneCountInString(key) > maxTagKey || utf8.RuneCountInString(t[key]) > maxTagValue {
			return fmt.Errorf("%s: the tag %s is over AWS' limits of %d characters for a key and %d for a value", owner, key, maxTagKey, maxTagValue)
		}
	}
	return nil
}

const markLength = 5

// ledger returns a tag's value that remembers up to 51 items, by a short digest of each.
func ledger(items []string) string {
	return cmp.Or(strings.Join(set(each(items, func(item string) string { return naming.Digest(item)[:markLength] })), ""), "-")
}

// dropped returns those of the present items that a ledger remembers and that are no longer wanted.
func dropped(remembered string, present, wanted []string) []string {
	return slices.DeleteFunc(without(present, wanted), func(item string) bool {
		for mark := range slices.Chunk([]byte(remembered), markLength) {
			if string(mark) == ledger([]string{item}) {
				return false
			}
		}
		return true
	})
}

func compareTags(d *resource.Diff, have, want tags, retag func(ctx context.Context, set tags, unset []string) error) {
	unset := dropped(have[tagLedger], slices.Collect(maps.Keys(have)), slices.Collect(maps.Keys(want)))
	for _, key := range unset {
		d.Fields = append(d.Fields, engine.Field{Path: "tags." + key, From: cmp.Or(have[key], `""`)})
	}
	if len(unset) > 0 {
		d.Early(func(ctx context.Context) error { return retag(ctx, nil, unset) })
	}
	changed := tags{}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if value, ok := have[key]; !ok || value != want[key] {
			changed[key] = want[key]
			if key != tagLedger {
				d.Fields = append(d.Fields, engine.Field{Path: "tags." + key, From: value, To: cmp.Or(want[key], `""`)})
			}
		}
	}
	if len(changed) > 0 {
		d.Then(func(ctx context.Context) error { return retag(ctx, changed, nil) })
	}
}

// as returns the tags as a list of one service's type, sorted by key.
func as[T any](t tags, tag func(key, value *string) T) []T {
	return each(slices.Sorted(maps.Keys(t)), func(key string) T { return tag(&key, new(t[key])) })
}

func tagsOf[T any](list []T, pair func(T) (key, value *string)) tags {
	t := tags{}
	for _, tag := range list {
		key, value := pair(tag)
		t[val(key)] = val(value)
	}
	return t
}

func (t tags) ec2() []ec2types.Tag {
	return as(t, func(k, v *string) ec2types.Tag { return ec2types.Tag{Key: k, Value: v} })
}

func (t tags) on(resource ec2types.ResourceType) []ec2types.TagSpecification {
	return []ec2types.TagSpecification{{ResourceType: resource, Tags: t.ec2()}}
}

func ec2Tags(list []ec2types.Tag) tags {
	return tagsOf(list, func(t ec2types.Tag) (k, v *string) { return t.Key, t.Value })
}

func (c *cluster) retagEC2(ctx context.Context, id string, set tags, unset []string) error {
	if len(unset) > 0 {
		keys := each(unset, func(key string) ec2types.Tag { return ec2types.Tag{Key: &key} })
		return only(c.ec2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{id}, Tags: keys}))
	}
	return only(c.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: set.ec2()}))
}

// where returns EC2 filters from names and values in turn.
func where(pairs ...string) (filters []ec2types.Filter) {
	for pair := range slices.Chunk(pairs, 2) {
		filters = append(filters, ec2types.Filter{Name: &pair[0], Values: pair[1:]})
	}
	return filters
}

// mine selects what has the cluster's UID, and what it is still inheriting.
func (c *cluster) mine() []ec2types.Filter {
	if c.inheriting() {
		return c.named()
	}
	return where("tag:"+names.TagUID, c.ref.UID)
}

// named selects what has the cluster's name tag.
func (c *cluster) named() []ec2types.Filter {
	return where("tag:"+names.ClusterTag(c.ref.Name), "owned")
}
