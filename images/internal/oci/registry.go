package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// options take credentials from where `docker login` leaves them.
func options(ctx context.Context) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)}
}

// Pull writes one architecture of the image at source as an archive, in which it is called ref.
func Pull(ctx context.Context, w io.Writer, scratch, source, ref, arch string) error {
	from, err := name.ParseReference(source)
	if err != nil {
		return err
	}
	image, err := remote.Image(from, append(options(ctx), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))...)
	if err != nil {
		return fmt.Errorf("pull %s: %w", source, err)
	}
	config, err := image.ConfigFile()
	if err != nil {
		return fmt.Errorf("pull %s: %w", source, err)
	}
	remoteLayers, err := image.Layers()
	if err != nil {
		return fmt.Errorf("pull %s: %w", source, err)
	}
	layers := make([]Layer, len(remoteLayers))
	for i, layer := range remoteLayers {
		layers[i] = func(w io.Writer) error {
			content, err := layer.Uncompressed()
			if err != nil {
				return fmt.Errorf("pull %s: %w", source, err)
			}
			_, err = io.Copy(w, content)
			return errors.Join(err, content.Close())
		}
	}
	return Write(w, scratch, ref, *config, layers...)
}

// Copy copies an image with all its architectures, keeping its digest. Layers that the target has are not sent again.
func Copy(ctx context.Context, source, target string) error {
	from, err := name.ParseReference(source)
	if err != nil {
		return err
	}
	// A reference with both a tag and a digest is stored under the tag.
	if tagged, _, pinned := strings.Cut(target, "@"); pinned && strings.Contains(path.Base(tagged), ":") {
		target = tagged
	}
	to, err := name.ParseReference(target)
	if err != nil {
		return err
	}
	descriptor, err := remote.Get(from, options(ctx)...)
	if err != nil {
		return err
	}
	return remote.Push(to, descriptor, options(ctx)...)
}

// AtMirror returns an image's reference at a registry that keeps upstream's paths, or ref itself if mirror is empty.
func AtMirror(mirror, ref string) (string, error) {
	if mirror == "" {
		return ref, nil
	}
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return "", err
	}
	separator := ":"
	if _, pinned := parsed.(name.Digest); pinned {
		separator = "@"
	}
	return mirror + "/" + parsed.Context().RepositoryStr() + separator + parsed.Identifier(), nil
}
