package rehearsal

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/keelson/keelson/images"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/release/cache"
	"github.com/keelson/keelson/internal/release/kubeversion"
	"github.com/keelson/keelson/tests/internal/harness"
	"github.com/keelson/keelson/tests/testenv/charts"
	"github.com/keelson/keelson/tests/testenv/imagestest"
)

// Chart is a stand-in for a pinned chart.
type Chart = charts.Chart

// Cluster returns a cluster that does not exist yet, whose keelson takes releases and charts from mirrors
// on the test network. The releases are the local bundle's real programs under upstream's paths, and each
// of the charts is a stand-in. The scenario adds its store and its cloud's endpoints to Env, and gives Flags
// to `create cluster`.
func (r *Rig) Cluster(pinned ...Chart) *harness.Cluster {
	r.t.Helper()
	bundle, err := images.Resolve(r.t.Context(), images.Options{Local: true})
	r.must(err)
	root, err := cache.Dir()
	r.must(err)
	files, registry := releases{}, registry{}
	for _, a := range bundle.Assets {
		if blob := filepath.Join(cache.Blobs(root), a.SHA256); a.Format == asset.Image {
			r.must(registry.add(r.t, a.Name, blob))
		} else {
			r.must(files.add(a, blob, r.dir))
		}
	}
	r.images = registry
	mux := http.NewServeMux()
	mux.Handle("/", files)
	mux.Handle("/v2/", registry)
	repository := httptest.NewServer(charts.Repository(pinned)) // Only on loopback may it do without TLS.
	r.t.Cleanup(repository.Close)
	url := r.Serve(MirrorAddress+":80", mux)
	c := harness.New(r.t)
	// A cache of its own keeps the stand-ins' checksums and charts from the real one.
	c.Env = append(c.Env, "KEELSON_FILE_MIRROR="+url, "KEELSON_CHART_MIRROR="+repository.URL, "KEELSON_CACHE="+filepath.Join(r.dir, "cache"))
	return c
}

// Flags are those of `create cluster` that every rehearsal needs: images come from the mirror,
// and the connection table and the disk, which are the host's, are left alone.
func Flags() []string {
	return []string{
		"--kubernetes-version", kubeversion.NewestPrebuilt(),
		"--set", `spec.containerd.registryMirrors={"*": ["http://` + MirrorAddress + `"]}`,
		"--set", "spec.kubeProxy.conntrackMaxPerCore=0",
		"--set", "spec.kubelet.evictionHard=memory.available<100Mi",
		"--set", "spec.kubelet.imageGCHighThresholdPercent=100",
	}
}

// releases holds files by the start of their upstream names.
type releases map[string]release

type release struct{ path, digest string }

func (r releases) add(a asset.Asset, blob, scratch string) (err error) {
	file := release{blob, a.SHA256}
	top := map[string]string{asset.Containerd: "bin", asset.Etcd: "etcd-v" + a.Version + "-linux-" + a.Arch}[a.Name]
	if top != "" && top != a.Dir {
		file.path = filepath.Join(scratch, a.Name+".tar")
		if err = repack(file.path, blob, top); err == nil {
			file.digest, err = asset.Digest(file.path)
		}
	}
	r[a.Name] = file
	return err
}

// ServeHTTP leaves to imagestest what the bundle lacks, such as the kubelet's credential providers.
func (r releases) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	name := path.Base(req.URL.Path)
	if name == "SHA256SUMS" {
		name = "etcd.sha256"
	}
	for prefix, file := range r {
		switch {
		case !strings.HasPrefix(name, prefix) || strings.Contains(req.URL.Path, "64") && !strings.Contains(req.URL.Path, runtime.GOARCH):
			continue
		case strings.Contains(name, ".sha256"):
			fmt.Fprintln(w, file.digest)
		default:
			http.ServeFile(w, req, file.path)
		}
		return
	}
	imagestest.Releases(w, req)
}

// repack copies an archive with its files under a directory.
func repack(to, from, top string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	defer target.Close()
	in, out := tar.NewReader(source), tar.NewWriter(target)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		} else if err != nil {
			return fmt.Errorf("read %s: %w", from, err)
		}
		header.Name = path.Join(top, header.Name)
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(out, in); err != nil {
			return err
		}
	}
}
