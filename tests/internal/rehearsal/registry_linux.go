package rehearsal

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// registry serves images straight from the bundle's archives, under any tag. Pushing them to
// a real one would compress hundreds of megabytes in every run.
type registry map[string]blob

type blob struct {
	v1.Descriptor
	content *io.SectionReader
}

func (r registry) add(t testing.TB, ref, archive string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	t.Cleanup(func() { _ = file.Close() })
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1}
	for entries := tar.NewReader(file); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		offset, err := file.Seek(0, io.SeekCurrent)
		if err != nil {
			return err
		}
		content := io.NewSectionReader(file, offset, header.Size)
		if digest, isLayer := strings.CutSuffix(header.Name, ".tar"); isLayer {
			manifest.Layers = append(manifest.Layers, r.put(types.OCIUncompressedLayer, v1.Hash{Algorithm: "sha256", Hex: digest}, content))
		} else if header.Name == "config.json" {
			digest, _, err := v1.SHA256(content)
			if err != nil {
				return err
			}
			manifest.Config = r.put(types.OCIConfigJSON, digest, content)
		}
	}
	name, _, _ := strings.Cut(path.Base(ref), ":")
	return r.tag(name, manifest)
}

func (r registry) tag(name string, manifest v1.Manifest) error {
	data, err := json.Marshal(manifest)
	r[name] = r[r.putBytes(manifest.MediaType, data).Digest.String()]
	return err
}

func (r registry) putBytes(kind types.MediaType, data []byte) v1.Descriptor {
	digest, size, _ := v1.SHA256(bytes.NewReader(data)) // It reads from memory.
	return r.put(kind, digest, io.NewSectionReader(bytes.NewReader(data), 0, size))
}

// Extend makes the image name from another, with one more program at a path. An entrypoint, if given, replaces the other's.
// It comes after Cluster, and before any machine boots.
func (r *Rig) Extend(name, base, at string, program []byte, entrypoint ...string) {
	r.t.Helper()
	read := func(b blob) io.Reader { return io.NewSectionReader(b.content, 0, b.Size) }
	manifest, err := v1.ParseManifest(read(r.images[base]))
	r.must(err)
	config, err := v1.ParseConfigFile(read(r.images[manifest.Config.Digest.String()]))
	r.must(err)
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	r.must(archive.WriteHeader(&tar.Header{Name: at, Mode: 0o755, Size: int64(len(program))}))
	_, err = archive.Write(program)
	r.must(errors.Join(err, archive.Close()))
	layer := r.images.putBytes(types.OCIUncompressedLayer, files.Bytes())
	if config.History, config.RootFS.DiffIDs = nil, append(config.RootFS.DiffIDs, layer.Digest); entrypoint != nil {
		config.Config.Entrypoint, config.Config.Cmd = entrypoint, nil
	}
	data, err := json.Marshal(config)
	manifest.Layers, manifest.Config = append(manifest.Layers, layer), r.images.putBytes(types.OCIConfigJSON, data)
	r.must(errors.Join(err, r.images.tag(name, *manifest)))
}

func (r registry) put(kind types.MediaType, digest v1.Hash, content *io.SectionReader) v1.Descriptor {
	r[digest.String()] = blob{v1.Descriptor{MediaType: kind, Digest: digest, Size: content.Size()}, content}
	return r[digest.String()].Descriptor
}

// ServeHTTP answers /v2/REPOSITORY/manifests/TAG, and the same with blobs or a digest.
func (r registry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	b, ok := r[path.Base(req.URL.Path)]
	if dir := path.Dir(req.URL.Path); !ok && path.Base(dir) == "manifests" {
		b, ok = r[path.Base(path.Dir(dir))]
	}
	if !ok {
		http.NotFound(w, req)
		return
	}
	w.Header().Set("Content-Type", string(b.MediaType))
	w.Header().Set("Docker-Content-Digest", b.Digest.String())
	http.ServeContent(w, req, "", time.Time{}, io.NewSectionReader(b.content, 0, b.Size))
}
