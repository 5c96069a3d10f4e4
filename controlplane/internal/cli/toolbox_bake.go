package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/revision/bake"
	"github.com/keelson/keelson/controlplane/internal/revision/userdata"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/release/cache"
	"github.com/keelson/keelson/internal/stored/state"
)

func newToolboxBake(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bake GROUP",
		Short: "Make a machine image with a group's programs and images in place",
		Long: "Print a script that puts a group's programs and images in place, for Packer to run on the group's image.\n" +
			"For a local cluster, --out makes the image itself. It holds no identity and no secret, and still works after the group has changed.",
		Example: `  keelson toolbox bake nodes --name demo.example.com > bake.sh
  keelson toolbox bake nodes --name demo.k8s.local --out /var/lib/images/nodes`,
		Args: cobra.ExactArgs(1),
	}
	number := cmd.Flags().Int("revision", 0, "the revision (default: the published one)")
	out := cmd.Flags().String("out", "", "the directory to make, for a local cluster")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		c, revision, group, err := a.openGroup(ctx, args[0], *number)
		if err != nil {
			return err
		}
		infra, err := c.Infra(ctx)
		if err != nil {
			return err
		}
		platform, err := infra.Platform(ctx)
		if err != nil {
			return err
		} else if platform.Fetch == "" {
			return errors.New("this cluster's hosts are enrolled as they are, and boot no image of a group's")
		}
		recipe, err := bake.Recipe(revision, group.Config, platform)
		if err != nil {
			return err
		} else if recipe.Containerd == nil {
			fmt.Fprintln(a.Stderr, "Warning: the spec decides how containerd keeps its images, so they are not unpacked.")
		}
		script, err := userdata.BakeScript(recipe, platform.Fetch)
		if err != nil {
			return err
		}
		if *out == "" {
			_, err := a.Stdout.Write(script)
			return err
		}
		build := infra.Capabilities().Bake
		if build == nil {
			return errors.New("--out is for local clusters; without it, keelson prints a script for Packer")
		}
		dir, err := filepath.Abs(*out)
		if err == nil {
			err = build(ctx, cloud.Baking{Image: group.Image.ID, Script: script, Assets: recipe.Assets, Open: assetsOf(ctx, c), Dir: dir})
		}
		if err == nil {
			fmt.Fprintf(a.Stdout, "%s has revision %d of %s. Use it with:\n  keelson edit instancegroup %[3]s --name %s --set spec.image=%[1]s\n",
				dir, revision.Number, args[0], revision.Cluster.Metadata.Name)
		}
		return err
	}
	return cmd
}

// assetsOf opens a local cluster's assets. Keelson's own programs are in the store, and all else is in the cache.
func assetsOf(ctx context.Context, c *access.Cluster) func(asset.Asset) (io.ReadCloser, error) {
	return func(a asset.Asset) (io.ReadCloser, error) {
		if a.IsOwn() {
			content, _, err := c.State.Store.Get(ctx, state.AssetsPrefix+a.SHA256)
			return content, err
		}
		dir, err := cache.Dir()
		if err != nil {
			return nil, err
		}
		return os.Open(filepath.Join(cache.Blobs(dir), a.SHA256))
	}
}
