package update

import (
	"context"
	"fmt"
	"io"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/revision/chart"
	"github.com/keelson/keelson/controlplane/internal/revision/compile"
	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/images"
)

// Assets returns what an update of this spec would have machines download. Unlike Prepare,
// it works while the spec's file repository and registry are still empty.
func Assets(ctx context.Context, c *access.Cluster, set *cluster.Set) (inventory images.Inventory, err error) {
	u, in, err := inspect(ctx, c, set)
	if err != nil {
		return inventory, err
	}
	if inventory.Options, err = u.bundleOptions(in); err != nil {
		return inventory, err
	}
	addons, err := u.chartInput(in)
	if err != nil {
		return inventory, err
	}
	inventory.More, err = chart.Images(ctx, addons)
	inventory.More = append(inventory.More, in.NamedImages()...)
	return inventory, err
}

// AddonNames returns those of the addons that Keelson picks for a spec. It downloads nothing.
func AddonNames(ctx context.Context, c *access.Cluster, set *cluster.Set) ([]string, error) {
	u, in, err := inspect(ctx, c, set)
	if err != nil {
		return nil, err
	}
	addons, err := u.chartInput(in)
	if err != nil {
		return nil, err
	}
	return chart.Names(ctx, addons)
}

// ExportBundle writes what an update of this spec would take from the cache: its bundle, and its charts.
func ExportBundle(ctx context.Context, w io.Writer, c *access.Cluster, set *cluster.Set, arch string) (images.Transfer, error) {
	u, in, err := inspect(ctx, c, set)
	if err != nil {
		return images.Transfer{}, err
	}
	opts, err := u.bundleOptions(in)
	if err != nil {
		return images.Transfer{}, err
	}
	if !opts.Local {
		return images.Transfer{}, fmt.Errorf("the machines of %s download for themselves, and take nothing from keelson's cache; "+
			"`keelson get assets --copy` fills a mirror for them", c.Record.Name)
	}
	return images.Export(ctx, w, opts, arch, func(bundle *images.Bundle, cacheDir string) error {
		in.Bundle = bundle
		addons, err := u.chartInput(in)
		if addons.CacheDir = cacheDir; err == nil {
			_, err = chart.Render(ctx, addons)
		}
		return err
	})
}

// inspect resolves what a spec refers to in the cloud, and nothing that is downloaded.
func inspect(ctx context.Context, c *access.Cluster, set *cluster.Set) (*Update, *compile.Input, error) {
	u, err := begin(ctx, c)
	if err == nil {
		err = u.open(ctx, set, false)
	}
	if err != nil {
		return nil, nil, err
	}
	// An inventory knows the bundle's images by itself; an empty bundle leaves only the others.
	in := &compile.Input{Set: set, Bundle: &images.Bundle{KubernetesVersion: set.Cluster.Spec.KubernetesVersion}}
	return u, in, u.resolveCloud(ctx, in)
}
