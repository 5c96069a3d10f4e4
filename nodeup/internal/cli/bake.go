package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/versioned"
	"github.com/keelson/keelson/nodeup/internal/containerd"
	"github.com/keelson/keelson/nodeup/internal/layout"
)

func (a *App) bake() *cobra.Command {
	return &cobra.Command{
		Use: "bake", Short: "Put programs and images in place for a machine image, from the recipe on standard input", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var recipe nodeconfig.Bake
			data, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), maxConfigBytes))
			if err == nil {
				err = versioned.Decode(data, nodeconfig.Version, &recipe)
			}
			if err != nil {
				return fmt.Errorf("read the recipe: %w", err)
			}
			return a.bakeFrom(cmd.Context(), recipe)
		},
	}
}

// bakeFrom writes no unit, link, config or ledger. A machine that boots from the image finds only that its downloads are done.
func (a *App) bakeFrom(ctx context.Context, recipe nodeconfig.Bake) error {
	for _, path := range []string{nodeconfig.BootPath, layout.StateDir, containerd.Socket} {
		if _, err := os.Stat(a.Host.Path(path)); !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s exists: bake on a machine that has joined no cluster and runs no containerd", path)
		}
	}
	metadata, err := a.Metadata(ctx, nodeconfig.Boot{Cloud: recipe.Cloud, Settings: recipe.Settings})
	if err != nil {
		return err
	}
	fetcherIn := func(dir string) *asset.Fetcher {
		return &asset.Fetcher{Dir: a.Host.Path(dir), BaseURL: recipe.AssetsURL, Authorize: metadata.Authorize}
	}
	own := fetcherIn(layout.AssetDir)
	var downloads errgroup.Group
	for _, wanted := range recipe.Assets {
		get := own.Install
		if wanted.Format == asset.Image {
			get = own.Fetch
		} else if wanted.Name == asset.Etcd {
			get = fetcherIn(asset.ProtokubeDir).Install
		}
		downloads.Go(func() error {
			_, err := get(ctx, wanted)
			return err
		})
	}
	if err := downloads.Wait(); err != nil || recipe.Containerd == nil {
		return err
	}
	return containerd.New(a.Host, own).Bake(ctx, recipe, a.Err)
}
