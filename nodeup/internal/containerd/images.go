package containerd

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/errdefs"
	"github.com/containerd/typeurl/v2"
	"github.com/distribution/reference"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/nodeup/internal/health"
)

const (
	imageKind = "image"
	// pinnedLabel keeps an image from the kubelet's garbage collection.
	pinnedLabel = "io.cri-containerd.pinned"
	// sourceLabel is set last, once an image is whole. It names the archive's digest and the image's own,
	// so that another image tagged with the name is noticed.
	sourceLabel = "keelson.dev/source"
	pulled      = "registry"

	loadTimeout = 30 * time.Minute
)

// FullName returns an image's name as containerd has it, with its registry and tag.
func FullName(image string) string {
	if named, err := reference.ParseDockerRef(image); err == nil {
		return named.String()
	}
	return image
}

// ImageID names the resource that keeps an image on the machine.
func ImageID(image string) engine.ID { return engine.ID(imageKind + "/" + FullName(image)) }

// images imports those that the config has as assets, and pulls the rest. Each is fetched while containerd starts.
func (r *Runtime) images(in Input, snapshotter string) (resources []engine.Resource, imported []engine.ID, err error) {
	declared := map[engine.ID]bool{}
	for _, a := range in.Config.Assets {
		if a.Format != asset.Image || a.Arch != in.Facts.Arch {
			continue
		}
		archive := r.archive(a, in.before(a.Name))
		declared[ImageID(a.Name)], imported = true, append(imported, ImageID(a.Name))
		resources = append(resources, archive, r.image(a.Name, a.SHA256, report.ContainerdFailed, []engine.ID{archive.ID()},
			func(ctx context.Context, c *connection) error { return r.load(ctx, c, a, snapshotter) }))
	}
	for _, name := range append([]string{in.Config.Containerd.SandboxImage}, in.Pulled...) {
		named, err := reference.ParseDockerRef(name)
		if err != nil {
			return nil, nil, fmt.Errorf("image %q: %w", name, err)
		}
		if id := ImageID(name); !declared[id] {
			declared[id] = true
			needs := in.before(name)
			if provider := in.providerFor(named); provider != nil {
				needs = append(needs, host.AssetID(provider.Name))
			}
			resources = append(resources, r.image(name, pulled, report.ImagePullFailed, needs,
				func(ctx context.Context, c *connection) error { return r.pull(ctx, c, in, named) }))
		}
	}
	return resources, imported, nil
}

// before returns the images that one waits for.
func (in Input) before(name string) (ids []engine.ID) {
	for _, first := range in.First {
		if id := ImageID(name); id == ImageID(first) || id == ImageID(in.Config.Containerd.SandboxImage) {
			break
		}
		ids = append(ids, ImageID(first))
	}
	return ids
}

// archive only sees that the download is there. It is verified each time that it is imported.
func (r *Runtime) archive(a asset.Asset, needs []engine.ID) engine.Resource {
	return engine.Func{Name: engine.ID("archive/" + a.Name), Requires: needs, Compare: func(context.Context) (*engine.Change, error) {
		if _, err := os.Stat(r.fetcher.Path(a)); err == nil {
			return nil, nil
		}
		return &engine.Change{Action: engine.Create, Apply: func(ctx context.Context) error {
			if _, err := r.fetcher.Fetch(ctx, a); err != nil {
				return host.AssetError(err)
			}
			return nil
		}}, nil
	}}
}

func (r *Runtime) image(name, source string, cause report.Cause, needs []engine.ID, get func(context.Context, *connection) error) engine.Resource {
	id, name := ImageID(name), FullName(name)
	apply := func(ctx context.Context, c *connection) error {
		note, _ := r.host.Owned(id)
		if err := r.host.Own(id, note); err != nil {
			return err
		}
		if err := get(ctx, c); err != nil {
			return err
		}
		return label(ctx, c, name, source, pinnedLabel, sourceLabel)
	}
	return health.Resource(id, cause, append(needs, host.UnitID(Unit)), func(ctx context.Context) (*engine.Change, error) {
		var image images.Image
		err := r.call(ctx, askTimeout, func(ctx context.Context, c *connection) (err error) {
			image, err = c.ImageService().Get(ctx, name)
			return err
		})
		change := &engine.Change{Action: engine.Update, Apply: func(ctx context.Context) error {
			return engine.Transient(r.call(ctx, loadTimeout, apply))
		}}
		switch {
		case errdefs.IsNotFound(err):
			change.Action = engine.Create
		case unanswered(err): // containerd's own check says whether that is a fault.
			return nil, engine.Transient(health.Waiting(report.ContainerdFailed, "containerd to answer", err))
		case err != nil:
			return nil, engine.Transient(report.Because(report.ContainerdFailed, fmt.Errorf("ask containerd: %w", err)))
		case image.Labels[sourceLabel] != mark(source, image):
			change.Diff = []engine.Field{{Path: "source", From: image.Labels[sourceLabel], To: source}}
		case image.Labels[pinnedLabel] == "":
			change.Diff = []engine.Field{{Path: "pinned", From: "false", To: "true"}}
		default:
			return nil, nil
		}
		return change, nil
	})
}

// load gives an archive's image the asset's name, whatever it calls itself, and unpacks it so that its first pod need not.
func (r *Runtime) load(ctx context.Context, c *connection, a asset.Asset, snapshotter string) error {
	name, snapshotter := FullName(a.Name), cmp.Or(snapshotter, defaults.DefaultSnapshotter)
	// A baked image has only to be pinned.
	if image, err := c.GetImage(ctx, name); err == nil && image.Labels()[sourceLabel] == mark(a.SHA256, image.Metadata()) {
		if unpacked, _ := image.IsUnpacked(ctx, snapshotter); unpacked {
			return nil
		}
	}
	path, err := r.fetcher.Fetch(ctx, a)
	if err != nil {
		return host.AssetError(err)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	archive, err := readImageArchive(file)
	if err == nil {
		err = archive.load(ctx, c, name, snapshotter)
	}
	if err != nil {
		return fmt.Errorf("import %s: %w", name, err)
	}
	return nil
}

// label sets some of our labels on an image.
func label(ctx context.Context, c *connection, name, source string, keys ...string) error {
	image, err := c.ImageService().Get(ctx, name)
	if err != nil {
		return err
	}
	image.Labels = map[string]string{pinnedLabel: "pinned", sourceLabel: mark(source, image)}
	var fields []string
	for _, key := range keys {
		fields = append(fields, "labels."+key)
	}
	_, err = c.ImageService().Update(ctx, image, fields...)
	return err
}

// mark is the value of an image's sourceLabel.
func mark(source string, image images.Image) string {
	return source + " " + image.Target.Digest.String()
}

// unpin leaves an image to the kubelet's garbage collection, since a pod may still use it.
func (r *Runtime) unpin(ctx context.Context, name, _ string) error {
	return r.call(ctx, askTimeout, func(ctx context.Context, c *connection) error {
		_, err := c.ImageService().Update(ctx, images.Image{Name: name}, "labels."+pinnedLabel, "labels."+sourceLabel)
		if errdefs.IsNotFound(err) {
			return nil
		}
		return engine.Transient(err)
	})
}

func imageOf(event typeurl.Any) (name string, ok bool) {
	switch decoded, _ := typeurl.UnmarshalAny(event); e := decoded.(type) {
	case *events.ImageDelete:
		return e.GetName(), true
	case *events.ImageUpdate:
		return e.GetName(), true
	}
	return "", false
}
