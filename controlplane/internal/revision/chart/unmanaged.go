package chart

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/stored/manifest"
	"github.com/keelson/keelson/pkg/channel"
)

// Names returns those of the addons that Keelson picks, whether or not the spec leaves them unmanaged. It downloads nothing.
func Names(ctx context.Context, in Input) ([]string, error) {
	r := &rendering{Input: in, namesOnly: true}
	if err := r.addOwn(ctx); err != nil {
		return nil, err
	}
	err := r.addManaged(ctx)
	return r.picked, err
}

func (r *rendering) unmanaged(name string) bool {
	return slices.Contains(r.Cluster.Spec.UnmanagedAddons, name)
}

// leavesAlone notes an addon that Keelson picks, and reports whether it stays out of the channel.
func (r *rendering) leavesAlone(name string) bool {
	r.picked = append(r.picked, name)
	return r.namesOnly || r.unmanaged(name)
}

// checkUnmanaged refuses to let go of an addon that Keelson has applied: leaving the channel would delete its objects.
func (r *rendering) checkUnmanaged(context.Context) error {
	applied, _, _ := manifest.DecodeChannel(r.Previous[channel.FileName]) // A first revision has none.
	for i, name := range r.Cluster.Spec.UnmanagedAddons {
		if !slices.Contains(r.picked, name) {
			return fmt.Errorf("spec.unmanagedAddons[%d]: the spec asks for no addon %s; it does for %s", i, name, strings.Join(r.picked, ", "))
		}
		if slices.ContainsFunc(applied, func(a channel.Addon) bool { return a.Name == name }) {
			return fmt.Errorf("spec.unmanagedAddons[%d]: Keelson manages %s already, and this would delete it; `keelson pause addon %[2]s` leaves it as it is", i, name)
		}
	}
	return nil
}
