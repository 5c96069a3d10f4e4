package kube

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// Resource says where the objects of a kind are served.
type Resource struct {
	schema.GroupVersionResource
	Namespaced bool
}

// Kinds is what the server served at one moment.
type Kinds struct {
	exact     map[schema.GroupVersionKind]Resource
	preferred map[schema.GroupKind]Resource
	failed    map[string]bool
	asked     time.Time
}

// Exact finds a kind in one version.
func (k *Kinds) Exact(kind schema.GroupVersionKind) (Resource, bool) {
	resource, ok := k.exact[kind]
	return resource, ok
}

// Preferred finds a kind in the version that the server prefers.
func (k *Kinds) Preferred(kind schema.GroupKind) (Resource, bool) {
	resource, ok := k.preferred[kind]
	return resource, ok
}

// Failed reports whether a group's server did not answer, so that its kinds are unknown rather than absent.
func (k *Kinds) Failed(group string) bool { return k.failed[group] }

// Kinds returns what the server serves, asking again unless it was last asked after since.
func (c *Client) Kinds(ctx context.Context, since time.Time) (*Kinds, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kinds != nil && c.kinds.asked.After(since) {
		return c.kinds, nil
	}
	kinds := &Kinds{
		exact:     map[schema.GroupVersionKind]Resource{},
		preferred: map[schema.GroupKind]Resource{},
		failed:    map[string]bool{},
		asked:     time.Now(),
	}
	groups, lists, err := c.discovery.ServerGroupsAndResourcesWithContext(ctx)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return nil, fmt.Errorf("list the server's kinds: %w", err)
	}
	for version := range failed {
		kinds.failed[version.Group] = true
	}
	preferred := map[string]bool{}
	for _, group := range groups {
		preferred[group.PreferredVersion.GroupVersion] = true
	}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, fmt.Errorf("list the server's kinds: %w", err)
		}
		for _, served := range list.APIResources {
			if strings.Contains(served.Name, "/") {
				continue
			}
			kind, resource := version.WithKind(served.Kind), Resource{version.WithResource(served.Name), served.Namespaced}
			kinds.exact[kind] = resource
			if _, seen := kinds.preferred[kind.GroupKind()]; !seen || preferred[list.GroupVersion] {
				kinds.preferred[kind.GroupKind()] = resource
			}
		}
	}
	c.kinds = kinds
	return kinds, nil
}
