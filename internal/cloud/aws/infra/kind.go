package infra

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/engine"
)

// found is something that exists in the cloud, whoever's it is.
type found[T any] struct {
	item T
	// id is what the cloud calls it: an ID, an ARN or a name.
	id string
	// name is set where the cloud allows only one thing of a kind to have it.
	name string
	tags tags
	// inUse tells, between two that were made for one purpose, the one to keep.
	inUse bool
	// proof replaces the usual one, for what cannot carry tags.
	proof string
	// claim is set if it is inherited. tags then has those that it counts as having, and carried those that it does.
	claim   *cloud.Claim
	carried tags
}

// kind lists, creates, updates and removes one kind of resource. All resources of a run share its listing.
// W is what is wanted of one, with exported fields and no functions, and T is what the cloud lists.
type kind[W, T any] struct {
	name string
	// uses names, with spaces between, the kinds that are removed only after this one.
	uses string
	// load may return what is not ours too.
	load   func(ctx context.Context) ([]found[T], error)
	retag  func(ctx context.Context, id string, set tags, unset []string) error
	remove func(ctx context.Context, f found[T]) error
	// shows returns what a plan to create one says.
	shows func(w W) settings
	// create makes one, with its tags, in one call. All else is left to compare, so that the
	// run after a killed one takes the same path as any other.
	create  func(ctx context.Context, w W, t tags) (id string, err error)
	compare func(ctx context.Context, d *resource.Diff, w W, have T) error
	// share stands in for compare on an inherited one, while the cluster can be given back. It only adds, or undoes that.
	share func(ctx context.Context, d *resource.Diff, w W, have found[T]) error
	// precious means that a duplicate is an error, and is never removed for being one.
	precious bool

	mu     sync.Mutex
	fresh  atomic.Bool
	listed []found[T]
}

// unmanaged is what is wanted of a kind that Keelson only removes.
type unmanaged struct{}

func (k *kind[W, T]) list(ctx context.Context) ([]found[T], error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.fresh.Swap(true) {
		return k.listed, nil
	}
	listed, err := k.load(ctx)
	if err != nil {
		k.stale()
		return nil, err
	}
	k.listed = listed
	return listed, nil
}

// stale makes the next list ask the cloud again.
func (k *kind[W, T]) stale() { k.fresh.Store(false) }

func (k *kind[W, T]) idOf(key string) engine.ID { return engine.ID(k.name + "/" + key) }

// made returns, by key, all of a kind that Keelson made for the cluster. Several calls take no idempotency
// token, so a lost answer or a late listing can leave two under one key; the one to keep comes first.
func made[W, T any](ctx context.Context, c *cluster, k *kind[W, T]) (map[string][]found[T], error) {
	listed, err := listed(ctx, c, k)
	byKey := map[string][]found[T]{}
	for _, f := range listed {
		if c.made(f.tags) {
			byKey[f.tags[tagKey]] = append(byKey[f.tags[tagKey]], f)
		}
	}
	for key, twins := range byKey {
		chosen, _ := c.chosen.Load(k.idOf(key))
		rank := func(f found[T]) int {
			return slices.Index([]bool{f.id == chosen, f.inUse, true}, true)
		}
		for i, twin := range twins {
			if cmp.Or(rank(twin)-rank(twins[0]), cmp.Compare(twin.id, twins[0].id)) < 0 {
				twins[0], twins[i] = twin, twins[0]
			}
		}
	}
	return byKey, err
}

// find returns what Keelson made under a key, or nil.
func find[W, T any](ctx context.Context, c *cluster, k *kind[W, T], key string) (*found[T], error) {
	byKey, err := made(ctx, c, k)
	twins := byKey[key]
	switch {
	case err != nil || len(twins) == 0:
		return nil, err
	case len(twins) > 1 && k.precious:
		return nil, fmt.Errorf("%s and %s are both tagged as %s; take the tag %s off the one that is not", twins[0].id, twins[1].id, k.idOf(key), names.TagUID)
	}
	return &twins[0], nil
}

// pager is any of the SDK's paginators.
type pager[Page, Options any] interface {
	HasMorePages() bool
	NextPage(context.Context, ...func(*Options)) (*Page, error)
}

// all returns the items of every page.
func all[Page, Options, T any](ctx context.Context, p pager[Page, Options], items func(*Page) []T) ([]T, error) {
	var out []T
	for p.HasMorePages() {
		page, err := p.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		out = append(out, items(page)...)
	}
	return out, nil
}

func each[T, U any](items []T, f func(T) U) []U {
	var out []U
	for _, item := range items {
		out = append(out, f(item))
	}
	return out
}

// val returns what p points to, or the zero value.
func val[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// given returns nil for the zero value, which leaves the choice to the cloud.
func given[T comparable](v T) *T {
	if v == *new(T) {
		return nil
	}
	return &v
}

// on reads a setting whose default is true.
func on(p *bool) bool { return p == nil || *p }

// only drops the answer of a call.
func only[T any](_ T, err error) error { return err }

// set returns the items sorted, each once.
func set(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

func joined(items []string) string { return strings.Join(set(items), ",") }

// without returns the items that are not among the others.
func without(items, others []string) []string {
	return slices.DeleteFunc(set(items), func(s string) bool { return slices.Contains(others, s) })
}
