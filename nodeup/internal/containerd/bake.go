package containerd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/distribution/reference"

	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/node/containerdconfig"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/node/reserved"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// Bake unpacks a recipe's images, with a containerd that runs only for that. Its assets must be installed.
// The images are left unpinned, so the kubelet may collect those that a later revision does not want.
func (r *Runtime) Bake(ctx context.Context, recipe nodeconfig.Bake, progress io.Writer) (err error) {
	program, _ := asset.Find(recipe.Assets, asset.Containerd, runtime.GOARCH)
	scratch, err := os.MkdirTemp("", "keelson-bake")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	config, err := bakeConfig(*recipe.Containerd, program.Version, scratch)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	var log strings.Builder
	daemon := exec.CommandContext(ctx, filepath.Join(r.fetcher.ProgramDir(program), "containerd"), "--config", config) //nolint:gosec // It is a verified asset.
	daemon.Stderr, daemon.WaitDelay = &log, time.Minute
	daemon.Cancel = func() error { return daemon.Process.Signal(syscall.SIGTERM) }
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err := daemon.Run()
		stop(fmt.Errorf("containerd ended: %w: %s", err, host.LastWords(log.String())))
	}()
	err = r.call(ctx, loadTimeout, func(ctx context.Context, c *connection) error { return r.bakeImages(ctx, c, recipe, progress) })
	if err != nil {
		err = errors.Join(err, context.Cause(ctx))
	}
	stop(nil)
	<-ended
	// containerd makes this ID anew at its next start.
	return errors.Join(err, os.RemoveAll(r.host.Path(reserved.ContainerdRoot+"/io.containerd.grpc.v1.introspection")))
}

// bakeConfig writes the config, and the mirrors' files, where they do not stay in the image.
func bakeConfig(settings nodeconfig.Containerd, release, dir string) (string, error) {
	s, err := containerdconfig.Render(settings, release, true)
	if err != nil {
		return "", err
	}
	files, err := mirrorFiles(s.Mirrors, nil)
	files = append(files, host.File{Path: configPath, Content: []byte(strings.ReplaceAll(string(s.File), mirrorsDir, dir+mirrorsDir))})
	for _, file := range files {
		err = errors.Join(err, (&host.Host{Root: dir}).WriteFile(file.Path, file.Content, 0o600))
	}
	return dir + configPath, err
}

func (r *Runtime) bakeImages(ctx context.Context, c *connection, recipe nodeconfig.Bake, progress io.Writer) error {
	for _, a := range recipe.Assets {
		if a.Format != asset.Image {
			continue
		}
		fmt.Fprintln(progress, "unpacking", a.Name)
		if err := r.load(ctx, c, a, ""); err != nil {
			return err
		}
		if err := label(ctx, c, FullName(a.Name), a.SHA256, sourceLabel); err != nil {
			return err
		}
	}
	in := Input{Config: &nodeconfig.Config{Kubelet: nodeconfig.Kubelet{CredentialProvider: recipe.CredentialProvider}}}
	for _, name := range recipe.Pulled {
		fmt.Fprintln(progress, "pulling", name)
		named, err := reference.ParseDockerRef(name)
		if err != nil {
			return fmt.Errorf("image %q: %w", name, err)
		}
		if provider := in.providerFor(named); provider != nil {
			a, _ := asset.Find(recipe.Assets, provider.Name, runtime.GOARCH)
			in.providerDir = r.fetcher.ProgramDir(a)
		}
		if err := r.pullNow(ctx, c, in, named); err != nil {
			return err
		}
	}
	return nil
}
