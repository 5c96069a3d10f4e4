//go:build e2e && linux

package e2e

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson/keelson/internal/release/kubeversion"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/store/s3"
	"github.com/keelson/keelson/tests/internal/harness"
	"github.com/keelson/keelson/tests/internal/rehearsal"
	"github.com/keelson/keelson/tests/testenv"
	"github.com/keelson/keelson/tests/testenv/kopstest"
	"github.com/keelson/keelson/tests/testenv/platformtest"
)

//go:embed kops_machine.sh
var kopsMachine string

// kopsCluster is made by the real kOps, and its machines are set up by kOps' real nodeup. They run the real etcd and Kubernetes.
// Command kopsmachine stands in for etcd-manager and kops-controller, and this file for AWS' controller and the pod network.
type kopsCluster struct {
	*harness.Cluster
	aws  *awsStandIn
	kops kopstest.Kops
	// folder is the cluster's in the store.
	folder store.Store
	// stop removes the machines. A scenario defers it.
	stop func()
}

// kopsStore is S3 for kOps, whose client takes another endpoint only together with fixed credentials.
const kopsStore, kopsRelease = "198.18.0.12", "198.18.0.13"

// publicBalancer is the address that the first one gets.
const publicBalancer = "198.51.100.10"

// podNetwork leads to no other machine. Its range is filled in with a byte of the machine's address.
const podNetwork = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipMasq": true,
  "ipam": {"type": "host-local", "subnet": "100.96.%d.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`

// enterKops is rehearsal.Enter for a running kOps cluster, which has one worker unless the flags say otherwise.
func enterKops(t *testing.T, flags ...string) *kopsCluster {
	const standInVar = "KEELSON_TEST_KOPSMACHINE"
	programs, standIn := kopstest.Build(t), os.Getenv(standInVar)
	if standIn == "" { // This is the first run. The second has no network.
		standIn = filepath.Join(t.TempDir(), "kopsmachine")
		t.Setenv(standInVar, standIn)
		build := exec.CommandContext(t.Context(), "go", "build", "-tags=grpcnotrace,e2e", "-trimpath", "-ldflags=-s -w", "-o", standIn, "./tests/cmd/kopsmachine")
		build.Dir, build.Env, build.Stderr = testenv.Checkout(t), append(os.Environ(), "CGO_ENABLED=0"), t.Output()
		awsMust(0, build.Run())
	}
	r := rehearsal.Enter(t)
	if r == nil {
		return nil
	}
	k := &kopsCluster{aws: newAWSStandIn(t, r), Cluster: r.Cluster(platformtest.Charts()...)}
	k.aws.api.Bucket("state", "us-east-1")
	k.aws.boot, k.Env = k.boot, append(append(k.Env, k.aws.env...), "KEELSON_STATE_STORE=s3://state")
	for _, variable := range k.aws.api.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	k.folder = awsMust(s3.Open(t.Context(), "s3://state/"+k.Name))

	program := awsMust(os.ReadFile(standIn))
	for _, image := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"} {
		r.Extend(image, image, "go-runner", program)
	}
	r.Extend("kube-apiserver-healthcheck", "pause", "healthcheck", program, "/healthcheck")
	storeURL := r.Serve(kopsStore+":80", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch key := strings.TrimPrefix(req.URL.Path, "/state/"+k.Name+"/"); {
		case key == "/kopsmachine":
			http.ServeFile(w, req, standIn)
		case path.Base(key) == "nodeupconfig.yaml" && r.Caller(req) != nil:
			fmt.Fprint(w, k.nodeConfig(key))
		default:
			k.aws.api.ServeHTTP(w, req)
		}
	}))
	k.kops = kopstest.New(t, programs, r.Serve(kopsRelease+":80", kopstest.Release(programs)), storeURL, append(k.aws.api.Env(), "KOPS_STATE_STORE=s3://state"))
	k.kops.Create(t, k.Name, k.aws.api.Image("amd64"), `{updatePolicy: external, ntp: {managed: false}, kubeProxy: {conntrackMaxPerCore: 0},
  kubelet: {evictionHard: "memory.available<100Mi", imageGCHighThresholdPercent: 100}, containerd: {registryMirrors: {"*": ["http://`+rehearsal.MirrorAddress+`"]}}}`,
		append([]string{"--kubernetes-version", kubeversion.NewestPrebuilt(), "--networking", "cni", "--node-count", "1"}, flags...)...)
	k.kops.Run(t, "export", "kubeconfig", k.Name, "--admin", "--kubeconfig", k.Kubeconfig())
	k.Logf("kOps has created the cluster")

	r.Name("kops-controller.internal."+k.Name, netip.MustParseAddr(publicBalancer))
	k.aws.sync()
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	k.stop = func() { stop(); running.Wait(); r.Close() }
	t.Cleanup(k.stop)
	kube := k.Kube()
	for _, keep := range []func(){k.sync, func() { k.keepNodes(ctx, kube) }} {
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(1500 * time.Millisecond) {
				keep()
			}
		})
	}
	return k
}

// sync gives up on a round in which keelson deletes what was just listed.
func (k *kopsCluster) sync() {
	defer func() {
		if failure := recover(); failure != nil && !strings.Contains(fmt.Sprint(failure), "NotFound") {
			k.T.Errorf("the stand-in has failed: %v", failure)
		}
	}()
	k.aws.sync()
}

func (k *kopsCluster) read(key string) string {
	data, _, err := store.Read(context.Background(), k.folder, key)
	return string(awsMust(data, err))
}

// nodeConfig is what kOps stored for a group, with the mirror's builds in the place of upstream's releases, and without the images that are out of reach.
func (k *kopsCluster) nodeConfig(key string) string {
	config := regexp.MustCompile(`\w{64}@https://\S+`+runtime.GOARCH+`\S*`).ReplaceAllStringFunc(k.read(key), func(asset string) string {
		url := strings.Replace(asset[65:], "https://", "http://"+rehearsal.MirrorAddress+"/", 1)
		if strings.Contains(url, "credential-provider") { // It is never run.
			url = "http://" + kopsRelease + "/" + path.Base(url)
		}
		response := awsMust(http.DefaultClient.Do(awsMust(http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil))))
		defer response.Body.Close()
		digest := sha256.New()
		awsMust(io.Copy(digest, response.Body))
		return fmt.Sprintf("%x@%s", digest.Sum(nil), url)
	})
	// The script gives containerd its mirror, in a form that this release reads. A machine that is a container may not lower OOM scores.
	config = strings.Replace(config, "\n  registryMirrors:", `
  configAdditions:
    plugins."io.containerd.grpc.v1.cri".registry.config_path: /etc/containerd/certs.d
    plugins."io.containerd.grpc.v1.cri".restrict_oom_score_adj: "true"
  registryMirrors:`, 1)
	return regexp.MustCompile(`(?m)^(etcdManifests:\n(- .*\n)+|images:\n(  .*\n)+|  registryMirrors:\n(    .*\n)+)`).ReplaceAllString(config, "")
}

func (k *kopsCluster) boot(instance types.Instance, userData []byte) {
	m := kopstest.MachineOf(instance)
	if m.Kops {
		// nodeConfig changes what the hash is of, and only the rig knows the balancer's address.
		script := regexp.MustCompile(`(?m)^NodeupConfigHash: .*\n`).ReplaceAllString(string(userData), "")
		script = strings.Replace(script, "\nConfigServer:\n", "\nAPIServerIPs: ["+publicBalancer+"]\nConfigServer:\n", 1)
		userData = fmt.Appendf(nil, "#!/bin/bash\nservices=http://198.18.0.10 metadata=http://%s mirror=http://%s store=http://%s cluster=%s etcd=%s controlPlane=%t\n%s%s",
			rehearsal.MetadataAddress, rehearsal.MirrorAddress, kopsStore, k.Name, kopstest.EtcdVersion, m.ControlPlane, kopsMachine, script)
	}
	machine := awsMust(k.aws.Boot(m.ID, netip.MustParseAddr(m.Address), userData))
	awsMust(machine.Exec("mkdir -p /etc/cni/net.d; echo '" + fmt.Sprintf(podNetwork, netip.MustParseAddr(m.Address).As4()[3]) + "' >/etc/cni/net.d/10-pods.conflist"))
}

// keepNodes does as AWS' controller. What fails is tried again in the next round.
func (k *kopsCluster) keepNodes(ctx context.Context, kube kubernetes.Interface) {
	client := kube.CoreV1().Nodes()
	nodes, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	uninitialized := func(t corev1.Taint) bool { return t.Key == "node.cloudprovider.kubernetes.io/uninitialized" }
	for _, n := range nodes.Items {
		switch m := k.aws.metadata(n.Name).Machine; {
		case k.aws.Machine(n.Name) == nil:
			_ = client.Delete(ctx, n.Name, metav1.DeleteOptions{})
		case len(n.Status.Addresses) < 2: // kOps' kubelet gives only its name.
			n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: m.Address}, {Type: corev1.NodeHostName, Address: n.Name}}
			_, _ = client.UpdateStatus(ctx, &n, metav1.UpdateOptions{})
		case slices.ContainsFunc(n.Spec.Taints, uninitialized):
			n.Spec.ProviderID, n.Spec.Taints = m.ProviderID, slices.DeleteFunc(n.Spec.Taints, uninitialized)
			_, _ = client.Update(ctx, &n, metav1.UpdateOptions{})
		}
	}
}

func (k *kopsCluster) machines(keep func(kopstest.Machine) bool) []kopstest.Machine {
	return slices.DeleteFunc(kopstest.Machines(k.T.Context(), k.aws.ec2), func(m kopstest.Machine) bool { return !keep(m) })
}

// awaitNodes waits until each machine is a Ready Node, and each API server is ready.
func (k *kopsCluster) awaitNodes() {
	k.T.Helper()
	k.Eventually("all nodes and API servers are ready", harness.Timeout, func() error {
		objects := []string{"wait", "--for=condition=Ready", "--timeout=0", "--request-timeout=5s", "-n", "kube-system"}
		for _, m := range kopstest.Machines(k.T.Context(), k.aws.ec2) {
			if objects = append(objects, "node/"+m.ID); m.ControlPlane {
				objects = append(objects, "pod/kube-apiserver-"+m.ID)
			}
		}
		time.Sleep(2 * time.Second)
		return k.TryKubectl(objects...).Err()
	})
}

// applyAddons does as kOps' channels. Their images are out of reach, so no pod is started.
func (k *kopsCluster) applyAddons() {
	var all []string
	for _, e := range awsMust(k.folder.List(k.T.Context(), "addons/")) {
		if strings.Count(e.Key, "/") < 2 {
			continue
		}
		for object := range strings.SplitSeq(k.read(e.Key), "\n---\n") {
			if strings.Contains(object, "\nkind: Deployment\n") {
				object = strings.Replace(regexp.MustCompile(`\n  replicas: \d+`).ReplaceAllString(object, ""), "\nspec:\n", "\nspec:\n  replicas: 0\n", 1)
			} else if strings.Contains(object, "\nkind: DaemonSet\n") {
				object = strings.Replace(object, "\n    spec:\n", "\n    spec:\n      nodeName: none\n", 1)
			}
			all = append(all, object)
		}
	}
	k.Kubectl("apply", "--server-side", "--field-manager=kops", "--validate=false", "-f", k.File("addons.yaml", strings.Join(all, "\n---\n")))
}

// backUp stores a snapshot of each etcd cluster, as etcd-manager does every quarter of an hour.
func (k *kopsCluster) backUp() {
	m := k.aws.Machine(k.machines(func(m kopstest.Machine) bool { return m.ControlPlane })[0].ID)
	kopstest.StoreBackups(k.aws.t, k.folder, kopstest.EtcdVersion, func(etcd string) (snapshot []byte) {
		output := awsMust(m.Exec(fmt.Sprintf("cd /mnt/master-*/pki/token-of-%s/clients; curl -fsS --cacert ca.crt --cert server.crt --key server.key -d {} https://127.0.0.1:%d/v3/maintenance/snapshot",
			etcd, map[string]int{"main": 4001, "events": 4002}[etcd])))
		for line := range strings.Lines(output) {
			var part struct{ Result struct{ Blob []byte } }
			awsMust(0, json.Unmarshal([]byte(line), &part))
			snapshot = append(snapshot, part.Result.Blob...)
		}
		return snapshot
	})
}
