// Command programs fills the cache with what the tests run: real servers in its programs directory and,
// as root, the machine image and the bundles of local clusters. With -one it takes only what one local cluster needs.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/images"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/release/build"
	"github.com/keelson/keelson/internal/release/cache"
	"github.com/keelson/keelson/internal/release/kubeversion"
	"github.com/keelson/keelson/internal/release/versions"
)

var (
	minio   = build.Conda{Title: "MinIO", Packages: []string{"minio-server==2025.01.20.14.49.07"}}
	moto    = build.CondaEnv{Title: "moto", Packages: []string{"moto==5.1.22", "python=3.14", "flask", "flask-cors"}}
	fakeGCS = build.Go{
		Title:    "fake-gcs-server",
		Modules:  []string{"github.com/fsouza/fake-gcs-server@v1.56.1"},
		Programs: map[string]string{"fake-gcs-server": "github.com/fsouza/fake-gcs-server"},
	}
)

func main() {
	log.SetFlags(0)
	missing := flag.Bool("missing", false, "only print the packages that this host lacks")
	vms := flag.Bool("vms", false, "with -missing or -one, for virtual machines")
	tests := flag.Bool("tests", false, "with -missing, also those for tests")
	one := flag.Bool("one", false, "only what one local cluster needs")
	bundle := flag.Bool("bundle", true, "with -one, also the default bundle")
	flag.Parse()
	if *missing {
		packages := images.MissingHostPackages()
		if *vms {
			packages = append(packages, images.MissingVMPackages()...)
		}
		if *tests {
			packages = append(packages, images.MissingTestPackages()...)
		}
		fmt.Println(strings.Join(packages, " "))
		return
	}
	fill := forTests
	if *one {
		fill = func(ctx context.Context) error { return oneCluster(ctx, *bundle, *vms) }
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := fill(ctx)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func oneCluster(ctx context.Context, bundle, vms bool) error {
	image := images.Machine
	if vms {
		image = images.VM
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		_, err := image(ctx, images.Options{Progress: os.Stderr})
		return err
	})
	if bundle {
		group.Go(func() error {
			_, err := images.Resolve(ctx, images.Options{Local: true, Progress: os.Stderr})
			return err
		})
	}
	return group.Wait()
}

func forTests(ctx context.Context) error {
	dir, err := cache.Dir()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(dir, "programs"), 0o755); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return localClusters(ctx, dir) })
	group.Go(func() error {
		if err := bundlePrograms(ctx, dir); err != nil {
			return err
		}
		return storeServers(ctx, dir)
	})
	return group.Wait()
}

func localClusters(ctx context.Context, dir string) error {
	if os.Geteuid() != 0 {
		log.Print("Not root: the machine image and the bundles are left out, and tests that boot machines will skip.")
		return nil
	}
	image, err := images.Machine(ctx, images.Options{Progress: os.Stderr})
	if err != nil {
		return err
	}
	if err := renameio.Symlink(image, filepath.Join(dir, "programs", "machine-image")); err != nil {
		return err
	}
	// The scenarios run the last prebuilt release, and upgrade to it from the one before.
	last := kubeversion.NewestPrebuilt()
	for _, version := range []string{last, kubeversion.For(fmt.Sprint("1.", versions.Minor(last)-1)).Prebuilt} {
		if _, err := images.Resolve(ctx, images.Options{Local: true, KubernetesVersion: version, Progress: os.Stderr}); err != nil {
			return err
		}
	}
	return nil
}

func bundlePrograms(ctx context.Context, dir string) error {
	assets, err := images.Programs(ctx, images.Options{Progress: os.Stderr})
	if err != nil {
		return err
	}
	fetcher := &asset.Fetcher{Dir: dir}
	others := map[string][]string{asset.Etcd: {"etcdutl"}, asset.Containerd: {"ctr", "containerd-shim-runc-v2"}}
	for _, a := range assets {
		if a.Name == asset.CNI || a.Name == asset.Runc {
			continue // These run only on machines.
		}
		installed, err := fetcher.Install(ctx, a)
		if err != nil {
			return err
		}
		for _, name := range append(others[a.Name], a.Name) {
			if err := link(dir, filepath.Join(installed, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func storeServers(ctx context.Context, dir string) error {
	products := &build.Cache{Root: dir, Progress: os.Stderr}
	if _, err := exec.LookPath("micromamba"); err != nil {
		log.Print("No micromamba on the PATH: MinIO and moto are left out, and the tests of s3:// stores and of AWS will skip.")
	} else if built, err := minio.Build(ctx, products); err != nil {
		return err
	} else if err := link(dir, filepath.Join(built, "bin", "minio")); err != nil {
		return err
	} else if built, err := moto.Build(ctx, products); err != nil {
		return err
	} else if err := link(dir, filepath.Join(built, "bin", "moto_server")); err != nil {
		return err
	}
	built, err := fakeGCS.Build(ctx, products)
	if err != nil {
		return err
	}
	return link(dir, filepath.Join(built, "fake-gcs-server"))
}

// link replaces a program in one step, because tests may be starting it.
func link(dir, program string) error {
	if _, err := os.Stat(program); err != nil {
		return fmt.Errorf("link a program: %w", err)
	}
	return renameio.Symlink(program, filepath.Join(dir, "programs", filepath.Base(program)))
}
