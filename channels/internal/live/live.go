// Package live observes the addons' objects in the cluster, with one list per kind.
package live

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keelson/keelson/channels/internal/fields"
	"github.com/keelson/keelson/channels/internal/health"
	"github.com/keelson/keelson/channels/internal/kube"
)

const pageSize = 500

// State is all that is remembered of an object.
type State struct {
	Addon       string
	Fingerprint string
	Problem     string // empty if it is healthy
}

// Observe returns the state of an object from the server.
func Observe(u *unstructured.Unstructured) State {
	return State{Addon: u.GetLabels()[kube.AddonLabel], Fingerprint: fields.Fingerprint(u), Problem: health.Problem(u)}
}

// Objects are the labelled objects of one kind. The map is shared and must not be changed.
type Objects map[kube.Ref]State

// Cache keeps each list until it may be out of date.
type Cache struct {
	client *kube.Client
	watch  func(resource schema.GroupVersionResource, from string, l *listing)

	mu    sync.Mutex
	lists map[schema.GroupVersionResource]*listing
}

type listing struct {
	once    sync.Once
	objects Objects
	err     error
	stale   atomic.Bool
}

// Snapshot returns a cache that lists each kind once.
func Snapshot(client *kube.Client) *Cache {
	return &Cache{client: client, lists: map[schema.GroupVersionResource]*listing{}}
}

// Watching returns a cache that, until ctx ends, watches each kind that it has listed. At the first
// difference in any State, or when a watch ends, it drops that list and calls changed.
func Watching(ctx context.Context, client *kube.Client, changed func()) *Cache {
	c := Snapshot(client)
	c.watch = func(resource schema.GroupVersionResource, from string, l *listing) {
		c.awaitDifference(ctx, resource, from, l.objects)
		l.stale.Store(true)
		if ctx.Err() == nil {
			changed()
		}
	}
	return c
}

// List returns the labelled objects of a kind.
func (c *Cache) List(ctx context.Context, resource schema.GroupVersionResource) (Objects, error) {
	c.mu.Lock()
	l := c.lists[resource]
	if l == nil || l.stale.Load() {
		l = &listing{}
		c.lists[resource] = l
	}
	c.mu.Unlock()
	l.once.Do(func() {
		var version string
		l.objects, version, l.err = c.list(ctx, resource)
		if l.err != nil {
			l.stale.Store(true)
		} else if c.watch != nil {
			go c.watch(resource, version, l)
		}
	})
	return l.objects, l.err
}

func (c *Cache) list(ctx context.Context, resource schema.GroupVersionResource) (objects Objects, version string, err error) {
	objects = Objects{}
	options := metav1.ListOptions{LabelSelector: kube.AddonLabel, Limit: pageSize}
	for {
		page, err := c.client.Dynamic.Resource(resource).List(ctx, options)
		if err != nil {
			return nil, "", fmt.Errorf("list %s: %w", resource.GroupResource(), err)
		}
		for i := range page.Items {
			objects[kube.RefOf(&page.Items[i])] = Observe(&page.Items[i])
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return objects, page.GetResourceVersion(), nil
		}
	}
}

func (c *Cache) awaitDifference(ctx context.Context, resource schema.GroupVersionResource, from string, objects Objects) {
	watcher, err := c.client.Watcher.Resource(resource).Watch(ctx, metav1.ListOptions{LabelSelector: kube.AddonLabel, ResourceVersion: from})
	if err != nil {
		return
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		u, ok := event.Object.(*unstructured.Unstructured)
		if !ok || event.Type != watch.Modified || objects[kube.RefOf(u)] != Observe(u) {
			return
		}
	}
}
