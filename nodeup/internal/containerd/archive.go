package containerd

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/diff/apply"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/rootfs"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// keptLayerBytes is the size up to which a layer also goes into containerd's content store. A runtime with a snapshotter
// of its own unpacks the sandbox's image from there.
const keptLayerBytes = 4 << 20

// imageArchive is an image in the format of `docker save`, with uncompressed layers, which is how bundles hold them.
// Its layers are unpacked straight from the file: an import would first copy each into the content store.
type imageArchive struct {
	config v1.Descriptor
	layers []rootfs.Layer
	blobs  map[digest.Digest]*io.SectionReader
}

func readImageArchive(file *os.File) (*imageArchive, error) {
	entries := map[string]*io.SectionReader{}
	for archive := tar.NewReader(file); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		offset, seekErr := file.Seek(0, io.SeekCurrent)
		if err = errors.Join(err, seekErr); err != nil {
			return nil, err
		}
		entries[header.Name] = io.NewSectionReader(file, offset, header.Size)
	}
	decode := func(name string, into any) error {
		if entries[name] == nil {
			return fmt.Errorf("it has no file %q", name)
		}
		return json.NewDecoder(fromStart(entries[name])).Decode(into)
	}
	var manifests []struct {
		Config string
		Layers []string
	}
	if err := decode("manifest.json", &manifests); err != nil {
		return nil, err
	} else if len(manifests) != 1 {
		return nil, fmt.Errorf("it has %d images", len(manifests))
	}
	var image v1.Image
	if err := decode(manifests[0].Config, &image); err != nil {
		return nil, err
	}
	config := entries[manifests[0].Config]
	id, err := digest.FromReader(fromStart(config))
	a := &imageArchive{
		config: v1.Descriptor{MediaType: v1.MediaTypeImageConfig, Digest: id, Size: config.Size()},
		blobs:  map[digest.Digest]*io.SectionReader{id: config},
	}
	for i, name := range manifests[0].Layers {
		if entries[name] == nil || len(image.RootFS.DiffIDs) != len(manifests[0].Layers) {
			return nil, fmt.Errorf("its layer %q is missing, or its config lists other layers", name)
		}
		layer := v1.Descriptor{MediaType: v1.MediaTypeImageLayer, Digest: image.RootFS.DiffIDs[i], Size: entries[name].Size()}
		a.layers, a.blobs[layer.Digest] = append(a.layers, rootfs.Layer{Diff: layer, Blob: layer}), entries[name]
	}
	return a, err
}

func fromStart(s *io.SectionReader) io.Reader { return io.NewSectionReader(s, 0, s.Size()) }

// ReaderAt implements content.Provider, for the layers.
func (a *imageArchive) ReaderAt(_ context.Context, layer v1.Descriptor) (content.ReaderAt, error) {
	return section{a.blobs[layer.Digest]}, nil
}

type section struct{ *io.SectionReader }

func (section) Close() error { return nil }

// load gives containerd the image under a name. The name comes last, so no pod finds an image that is not unpacked.
func (a *imageArchive) load(ctx context.Context, c *connection, name, snapshotter string) error {
	ctx, release, err := c.WithLease(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = release(context.WithoutCancel(ctx)) }() // A lease also expires by itself.
	// Each layer is checked against its digest as it is unpacked.
	top, err := rootfs.ApplyLayers(ctx, a.layers, c.SnapshotService(snapshotter), apply.NewFileSystemApplier(a))
	if err != nil {
		return fmt.Errorf("unpack: %w", err)
	}
	store := c.ContentStore()
	write := func(blob v1.Descriptor, from io.Reader, labels map[string]string) error {
		if err := content.WriteBlob(ctx, store, name+"-"+blob.Digest.String(), from, blob); err != nil {
			return err
		}
		for key, value := range labels { // A blob that was there already needs them too.
			if _, err := store.Update(ctx, content.Info{Digest: blob.Digest, Labels: map[string]string{key: value}}, "labels."+key); err != nil {
				return err
			}
		}
		return nil
	}
	const keeps = "containerd.io/gc.ref."
	manifest := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest, Config: a.config}
	kept := map[string]string{keeps + "content.config": a.config.Digest.String()}
	for i, layer := range a.layers {
		if manifest.Layers = append(manifest.Layers, layer.Blob); layer.Blob.Size <= keptLayerBytes {
			kept[fmt.Sprint(keeps, "content.l.", i)] = layer.Blob.Digest.String()
			err = errors.Join(err, write(layer.Blob, fromStart(a.blobs[layer.Blob.Digest]), nil))
		}
	}
	text, encodeErr := json.Marshal(manifest)
	image := images.Image{Name: name, Target: v1.Descriptor{MediaType: manifest.MediaType, Digest: digest.FromBytes(text), Size: int64(len(text))}}
	err = errors.Join(err, encodeErr,
		write(a.config, fromStart(a.blobs[a.config.Digest]), map[string]string{keeps + "snapshot." + snapshotter: top.String()}),
		write(image.Target, bytes.NewReader(text), kept))
	if err != nil {
		return err
	}
	if _, err = c.ImageService().Create(ctx, image); errdefs.IsAlreadyExists(err) {
		_, err = c.ImageService().Update(ctx, image, "target")
	}
	return err
}
