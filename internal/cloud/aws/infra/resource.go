package infra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/stored/change"
)

// ref stands for the cloud's ID of a resource, which is known once the resource exists.
type ref struct {
	id    engine.ID // empty for what the user brought
	key   string
	value engine.Output[string]
}

// existing refers to a range, or to something that is known to exist.
func existing(id string) *ref {
	r := &ref{}
	r.value.Set(id)
	return r
}

// String returns the ID, or in a plan the name of what is still to be made.
func (r *ref) String() string {
	if v, known := r.value.Get(); known {
		return v
	}
	return "(" + string(r.id) + ")"
}

// MarshalText keeps a reference a reference, whether or not its resource exists yet.
func (r *ref) MarshalText() ([]byte, error) {
	if r.id != "" {
		return []byte("(" + r.id + ")"), nil
	}
	return []byte(r.String()), nil
}

func ids(refs []*ref) []string { return set(each(refs, (*ref).String)) }

// settings are values by path, as a plan shows them.
type settings = map[string]string

// want is one thing that should exist.
type want[W any] struct {
	Key string
	// Name is set where the cloud allows only one thing of a kind to have it.
	Name  string
	Tags  tags
	Spec  W
	needs []*ref
}

// flat returns the leaves of one of the SDK's structures. Zero values are left out, since the cloud may omit them.
func flat[T any](v T) settings {
	leaves, _ := change.Flatten("", v) // they hold only plain data
	maps.DeleteFunc(leaves, func(_, value string) bool { return slices.Contains([]string{`""`, "{}", "false", "0"}, value) })
	return leaves
}

// add declares a resource.
func add[W, T any](b *builder, k *kind[W, T], w want[W]) *ref {
	self := &ref{id: k.idOf(w.Key), key: w.Key}
	if k.retag != nil {
		w.Tags = b.tagsFor(w.Key, w.Tags)
		b.refuse(w.Tags.check(string(self.id)))
	}
	if w.Name != "" {
		b.checks = append(b.checks, func(ctx context.Context) error { return checkName(ctx, b.cluster, k, w.Name) })
	}
	one := &tagged[W, T]{c: b.cluster, kind: k, self: self}
	plan := resource.Lifecycle(one)
	if !b.mayCreate(k.name) {
		plan = one.ifPresent(plan)
	}
	declare(b, self, w.needs, w, plan, k.stale)
	return self
}

// declare adds a resource whose errors are classified. stale is called whenever a listing may no longer be true.
func declare[W any](b *builder, self *ref, refs []*ref, w W, plan resource.Planner[W], stale func()) {
	var needs []engine.ID
	for _, need := range refs {
		if need != nil && need.id != "" && !slices.Contains(needs, need.id) {
			needs = append(needs, need.id)
		}
	}
	var window resource.RetryWindow
	b.resources = append(b.resources, resource.New(self.id, needs, w, func(ctx context.Context, w W) (*engine.Change, error) {
		c, err := plan(ctx, w)
		if err != nil {
			stale()
			return nil, classify(err, &window, b.theirs)
		}
		if c != nil {
			apply := c.Apply
			c.Apply = func(ctx context.Context) error {
				defer stale()
				return classify(apply(ctx), &window, b.theirs)
			}
		}
		return c, nil
	}))
}

func checkName[W, T any](ctx context.Context, c *cluster, k *kind[W, T], name string) error {
	listed, err := listed(ctx, c, k)
	for _, f := range listed {
		if strings.EqualFold(f.name, name) && !c.made(f.tags) {
			return fmt.Errorf("the %s %s exists and is not this cluster's: it lacks the tag %s=%s", k.name, f.name, names.TagUID, c.ref.UID)
		}
	}
	return err
}

// tagged implements resource.Kind for one resource, which it finds by its tags in its kind's listing.
type tagged[W, T any] struct {
	// c is not embedded, since each of its methods would then be compiled again for each T.
	c       *cluster
	kind    *kind[W, T]
	self    *ref
	created string // the ID that create returned in this run
}

var errNotListed = errors.New("it was created, and the cloud does not list it yet")

func (r *tagged[W, T]) Find(ctx context.Context, w want[W]) (*found[T], error) {
	have, err := find(ctx, r.c, r.kind, w.Key)
	if err == nil && r.created != "" && val(have).id != r.created {
		return nil, engine.Transient(errNotListed)
	}
	if have != nil {
		r.self.value.Set(have.id)
		r.c.chosen.Store(r.self.id, have.id)
	}
	return have, err
}

// ifPresent leaves out the creation of what does not exist.
func (r *tagged[W, T]) ifPresent(plan resource.Planner[want[W]]) resource.Planner[want[W]] {
	return func(ctx context.Context, w want[W]) (*engine.Change, error) {
		if have, err := r.Find(ctx, w); have == nil {
			return nil, err
		}
		return plan(ctx, w)
	}
}

func (r *tagged[W, T]) Summary(w want[W]) ([]engine.Field, error) {
	d := &resource.Diff{}
	if r.kind.shows != nil {
		d.Settings(nil, r.kind.shows(w.Spec))
	}
	return d.Fields, nil
}

func (r *tagged[W, T]) Create(ctx context.Context, w want[W]) (partial bool, err error) {
	id, err := r.kind.create(ctx, w.Spec, w.Tags)
	if err != nil {
		return false, err
	}
	r.created = id
	r.c.chosen.Store(r.self.id, id)
	r.kind.stale()
	return true, nil
}

func (r *tagged[W, T]) Compare(ctx context.Context, d *resource.Diff, w want[W], have *found[T]) error {
	switch stage := r.c.ref.Inherited.Stage; {
	case stage.Reversible() && have.claim != nil && r.kind.share != nil:
		return r.kind.share(ctx, d, w.Spec, *have)
	case stage.Reversible() && (have.claim != nil || !r.c.mayCreate(r.kind.name)):
		return nil
	}
	if r.kind.retag != nil {
		compareTags(d, have.actual(), w.Tags, func(ctx context.Context, set tags, unset []string) error {
			return r.kind.retag(ctx, have.id, set, unset)
		})
	}
	if r.kind.compare == nil {
		return nil
	}
	return r.kind.compare(ctx, d, w.Spec, have.item)
}
