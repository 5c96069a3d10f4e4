//go:build e2e && linux

package bench

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelson/keelson/images"
	"github.com/keelson/keelson/internal/cloud/local/machine"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/release/cache"
	"github.com/keelson/keelson/tests/internal/harness"
	"github.com/keelson/keelson/tests/testenv"
	"github.com/keelson/keelson/tests/testenv/machinetest"
)

const (
	fileServer = "192.0.2.1"
	etcdImage  = "registry.k8s.io/etcd:bundle"
)

//go:embed testdata/kubeadm.sh
var kubeadmUserData string

// kubeadm makes a cluster on the machines of the local cloud, from the files of Keelson's own bundle.
type kubeadm struct {
	b          *testing.B
	dir        string
	network    *machine.Network
	bundle     *images.Bundle
	machines   []*machine.Machine
	kubeconfig chan []byte
	// image is what the machines boot, and part what the script does there, if not all.
	image, part string
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func newKubeadm(b *testing.B) contender {
	k := &kubeadm{image: machinetest.Image(b), b: b, dir: b.TempDir(), kubeconfig: make(chan []byte, 1)}
	var err error
	k.bundle, err = images.Resolve(b.Context(), images.Options{Local: true})
	must(b, err)
	k.network = &machine.Network{
		Path: filepath.Join(k.dir, "network"), Gateway: netip.MustParseAddr("192.0.2.2"), Services: []netip.Addr{netip.MustParseAddr(fileServer)},
	}
	must(b, k.network.Create())
	b.Cleanup(func() { must(b, k.network.Remove()) })
	k.serve()
	return k
}

// bakedKubeadm makes an image with all that kubeadm's machines would download, and returns the contender that boots it.
func bakedKubeadm(b *testing.B) func(*testing.B) contender {
	builder, image := newKubeadm(b).(*kubeadm), filepath.Join(b.TempDir(), "image")
	builder.part = "install"
	m := builder.create()
	must(b, m.Start(b.Context()))
	must(b, until(b.Context(), func() error { return m.Command(b.Context(), false, "test", "-e", "/run/installed").Run() }))
	must(b, m.Kill(b.Context()))
	const script = `cp -a "$0" "$2"; cd "$1/upper"; cp -a --parents usr/local/bin opt/cni "$2"; cp -aT "$1/containerd" "$2/var/lib/containerd"`
	must(b, exec.CommandContext(b.Context(), "sh", "-ec", script, builder.image, filepath.Join(builder.dir, m.Name), image).Run())
	return func(b *testing.B) contender {
		k := newKubeadm(b).(*kubeadm)
		k.image, k.part = image, "join"
		return k
	}
}

// files returns the paths of those that the script asks for, by name.
func (k *kubeadm) files() map[string]string {
	root, err := cache.Dir()
	must(k.b, err)
	images := k.bundle.Images
	short := map[string]string{
		images.APIServer: "kube-apiserver.tar", images.ControllerManager: "kube-controller-manager.tar", images.Scheduler: "kube-scheduler.tar",
		images.Proxy: "kube-proxy.tar", images.CoreDNS: "coredns.tar", images.Pause: "pause.tar", images.Busybox: "busybox.tar",
	}
	files := map[string]string{"kubeadm": testenv.Program(k.b, "kubeadm"), "etcd.tar": k.etcdImage()}
	for _, a := range k.bundle.Assets {
		if a.Format == asset.Image {
			a.Name = short[a.Name]
		}
		files[a.Name] = filepath.Join(cache.Blobs(root), a.SHA256)
	}
	return files
}

// serve gives machines the files by name, and takes the kubeconfig that kubeadm writes.
func (k *kubeadm) serve() {
	files, mux := k.files(), http.NewServeMux()
	mux.HandleFunc("GET /{name}", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, files[r.PathValue("name")]) })
	mux.HandleFunc("PUT /kubeconfig", func(_ http.ResponseWriter, r *http.Request) {
		text, _ := io.ReadAll(r.Body) // A torn one fails to parse.
		k.kubeconfig <- text
	})
	var listener net.Listener
	must(k.b, k.network.Do(func() (err error) {
		listener, err = net.Listen("tcp", fileServer+":80")
		return err
	}))
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(listener) }()
	k.b.Cleanup(func() { _ = server.Close() })
}

// etcdImage wraps the bundle's etcd, which kubeadm runs as a pod. Like the bundle's images, it is not compressed.
func (k *kubeadm) etcdImage() string {
	program, err := os.ReadFile(testenv.Program(k.b, "etcd"))
	must(k.b, err)
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	must(k.b, w.WriteHeader(&tar.Header{Name: "etcd", Mode: 0o755, Size: int64(len(program))}))
	_, err = w.Write(program)
	must(k.b, cmp.Or(err, w.Close()))
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Env: []string{"PATH=/"}},
	})
	must(k.b, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(archive.Bytes(), types.DockerUncompressedLayer))
	must(k.b, err)
	path := filepath.Join(k.dir, "etcd.tar")
	must(k.b, tarball.WriteToFile(path, name.MustParseReference(etcdImage), image))
	return path
}

func (k *kubeadm) script(index int, files string) string {
	_, coreDNS, _ := strings.Cut(k.bundle.Images.CoreDNS, ":")
	return fmt.Sprintf("#!/bin/sh\nindex=%d files=%s version=%s coredns=%s pause=%s part=%s\n%s",
		index, files, k.bundle.KubernetesVersion, coreDNS, k.bundle.Images.Pause, k.part, kubeadmUserData)
}

// create makes the next machine. The first is the control plane.
func (k *kubeadm) create() *machine.Machine {
	index := len(k.machines)
	id := fmt.Sprint("kubeadm-", index)
	userData := k.script(index, "http://"+fileServer)
	dir := filepath.Join(k.dir, id)
	m, err := machine.Create(dir, k.network, machine.Config{
		Name: id, Image: k.image, Address: netip.AddrFrom4([4]byte{172, 20, 0, byte(10 + index)}), UserData: []byte(userData),
	})
	must(k.b, err)
	k.b.Cleanup(func() {
		if k.b.Failed() {
			output, _ := m.Command(context.Background(), false, "tail", "-n", "30", "/var/log/cloud-init-output.log").CombinedOutput()
			k.b.Logf("%s:\n%s", id, output)
		}
		must(k.b, machine.Remove(context.Background(), dir, k.network))
	})
	k.machines = append(k.machines, m)
	return m
}

func (k *kubeadm) start() kubernetes.Interface {
	var starting errgroup.Group
	for _, m := range []*machine.Machine{k.create(), k.create(), k.create()} {
		starting.Go(func() error { return m.Start(k.b.Context()) })
	}
	must(k.b, starting.Wait())
	var text []byte
	select {
	case text = <-k.kubeconfig:
	case <-time.After(harness.Timeout):
		k.b.Fatal("kubeadm init did not finish")
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(text)
	must(k.b, err)
	config.Timeout, config.QPS = 10*time.Second, -1
	config.Dial = func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = k.network.Do(func() (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
	return kubernetes.NewForConfigOrDie(config)
}

func (k *kubeadm) addWorker() { must(k.b, k.create().Start(k.b.Context())) }

func (k *kubeadm) onEach(script string) (outputs []string) {
	for _, m := range k.machines {
		output, err := m.Command(k.b.Context(), false, "sh", "-ec", script).Output()
		must(k.b, err)
		outputs = append(outputs, strings.TrimSpace(string(output)))
	}
	return outputs
}
