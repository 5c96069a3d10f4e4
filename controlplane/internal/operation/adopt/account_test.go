//go:build e2e && linux

package adopt

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"golang.org/x/net/dns/dnsmessage"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson/keelson/tests/testenv/netnstest"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/infra"
	"github.com/keelson/keelson/internal/cloud/aws/policy"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/store/s3"
	"github.com/keelson/keelson/tests/testenv"
	"github.com/keelson/keelson/tests/testenv/apiserver"
	"github.com/keelson/keelson/tests/testenv/awstest"
	"github.com/keelson/keelson/tests/testenv/charts"
	"github.com/keelson/keelson/tests/testenv/imagestest"
	"github.com/keelson/keelson/tests/testenv/kopstest"
	"github.com/keelson/keelson/tests/testenv/platformtest"
)

const storeURL = "s3://state"

// account is moto, in which the real kOps has made a cluster. The API server is real, and the machines are only records.
type account struct {
	*awstest.Server
	kops kopstest.Kops
	api  *apiserver.Server
	// version is that of Kubernetes.
	name, version string
	root          store.Store
	// operator is the policy that the docs give. kOps is not held to it.
	operator *policy.Document
	// volumes holds all of etcd's that were ever seen.
	volumes map[string]bool
}

// newStillAccount is newAccount without the simulation of its machines.
func newStillAccount(t testing.TB, programs string, api *apiserver.Server, name, version, etcd string, flags []string) *account {
	a := &account{Server: awstest.Start(t), api: api, name: name, version: version, volumes: map[string]bool{}}
	text := string(must(os.ReadFile(filepath.Join(testenv.Checkout(t), "docs", "aws-operator-policy.json"))))
	must(0, json.Unmarshal([]byte(strings.NewReplacer("STATE-BUCKET", "state", "DISCOVERY-BUCKET", "discovery").Replace(text)), &a.operator))
	a.Bucket("state", "us-east-1")
	a.Bucket("discovery", "us-east-1")
	must(route53.NewFromConfig(a.Config()).CreateHostedZone(t.Context(), &route53.CreateHostedZoneInput{Name: new("example.com"), CallerReference: new("a")}))

	home := t.TempDir()
	for _, program := range []string{"linux-amd64/nodeup", "linux-amd64/protokube"} {
		must(0, os.MkdirAll(filepath.Join(home, filepath.Dir(program)), 0o755))
		must(0, os.WriteFile(filepath.Join(home, program), []byte(program), 0o755))
	}
	release, repository := httptest.NewServer(kopstest.Release(programs)), httptest.NewServer(slices.Concat(platformtest.Charts(), charts.Stepwise()))
	t.Cleanup(release.Close)
	t.Cleanup(repository.Close)
	for _, variable := range append(a.Env(), "KEELSON_CACHE="+home, "KEELSON_PROGRAMS="+home, "KEELSON_CHART_MIRROR="+repository.URL, "KEELSON_FILE_MIRROR="+imagestest.Mirror(t).URL) {
		key, value, _ := strings.Cut(variable, "=")
		t.Setenv(key, value)
	}
	a.root = must(s3.Open(t.Context(), storeURL))
	a.kops = kopstest.New(t, programs, release.URL, a.URL, append(a.Env(), "KOPS_STATE_STORE="+storeURL))
	a.kops.Create(t, name, a.Image("amd64"), "", append([]string{"--kubernetes-version", version}, flags...)...)
	kopstest.StoreBackups(t, store.Under(a.root, name), etcd, kopstest.EmptySnapshot)
	return a
}

func newAccount(t testing.TB, programs string, api *apiserver.Server, name, version, etcd string, flags []string) *account {
	a := newStillAccount(t, programs, api, name, version, etcd, flags)
	var simulating sync.WaitGroup
	t.Cleanup(simulating.Wait)
	booted := map[string]bool{}
	a.simulate(t, booted)
	simulating.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(700 * time.Millisecond) {
			a.simulate(t, booted)
		}
	})
	return a
}

func (a *account) open(t testing.TB) *Adoption {
	t.Helper()
	a.HoldOperatorTo(a.operator)
	adoption := &Adoption{
		Env:  access.Env{Store: a.root, StoreURL: storeURL, Providers: cloud.Providers{"aws": &infra.Provider{}}, Progress: t.Output()},
		Name: a.name, Stores: store.Backends{"s3": s3.Open}, Out: live.New(t.Output()), Timeout: time.Minute, API: a.api.Config, Agents: idleAgents{},
	}
	if err := adoption.Open(t.Context()); err != nil {
		t.Fatal(err)
	}
	return adoption
}

type idleAgents struct{}

func (idleAgents) Backup(context.Context, *access.Cluster, string) error { return nil }
func (idleAgents) Roll(context.Context, *access.Cluster) error           { return nil }

// simulate does what the machines would. Each gets a Node, and those of the control plane take their zone's volumes, serve and report.
func (a *account) simulate(t testing.TB, booted map[string]bool) {
	ctx, compute, kube := context.WithoutCancel(t.Context()), ec2.NewFromConfig(a.Config()), kubernetes.NewForConfigOrDie(a.api.Config).CoreV1()
	var agents []report.Agent
	fresh := false
	for _, m := range kopstest.Machines(ctx, compute) {
		if !m.Kops {
			agents = append(agents, report.Agent{ID: m.ID, Node: m.ID, Connected: true, Received: time.Now(), Report: report.Machine{Phase: report.Ready}})
			if m.ControlPlane {
				agents[len(agents)-1].Role = "ControlPlane"
			}
		}
		if booted[m.ID] {
			continue
		}
		booted[m.ID], fresh = true, true
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.ID}}
		node.Status.Conditions, node.Status.NodeInfo.KubeletVersion = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: "True"}}, "v"+a.version
		must(kube.Nodes().Create(ctx, node, metav1.CreateOptions{}))
		if m.ControlPlane {
			m.TakeVolumes(ctx, compute)
			pod := must(kube.Pods("kube-system").Create(ctx, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: m.ID, Labels: map[string]string{"k8s-app": "kube-apiserver"}, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: m.ID}},
				Spec:       corev1.PodSpec{NodeName: m.ID, Containers: []corev1.Container{{Name: "server", Image: "none"}}},
			}, metav1.CreateOptions{}))
			pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: "True"}}
			must(kube.Pods("kube-system").UpdateStatus(ctx, pod, metav1.UpdateOptions{}))
		}
	}
	var members []report.EtcdMember
	for _, zone := range "abc" {
		members = append(members, report.EtcdMember{Name: string(zone), Healthy: true})
	}
	for _, agent := range agents {
		if agent.Role != "" && (fresh || time.Now().Unix()%20 == 0) {
			must(state.Open(a.root, a.name).Bindings().Put(ctx, &state.Bindings{Version: state.Format}, store.Condition{}))
			must(state.Open(a.root, a.name).Report(agent.ID).Put(ctx, &report.Protokube{
				Version: report.Version, Machine: agent.ID, Time: time.Now(), Agents: agents,
				Etcd: []report.Etcd{{Cluster: "main", Quorum: true, Members: members}, {Cluster: "events", Quorum: true, Members: members}},
			}, store.Condition{}))
		}
	}
}

// serveNames lets kOps find a name server for a public zone, and no address for any name.
func serveNames(t testing.TB) {
	queries := must(new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:53"))
	t.Cleanup(func() { _ = queries.Close() })
	netnstest.Shell(t, fmt.Sprintf("echo nameserver 127.0.0.1 >%s/conf; mount --bind %[1]s/conf /etc/resolv.conf", t.TempDir()))
	go func() {
		for buffer := make([]byte, 4096); ; {
			var m dnsmessage.Message
			n, client, err := queries.ReadFrom(buffer)
			if err != nil || m.Unpack(buffer[:n]) != nil {
				return
			}
			if m.Response, m.Authoritative, m.Additionals = true, true, nil; m.Questions[0].Type == dnsmessage.TypeNS {
				name := m.Questions[0].Name
				m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: name, Class: dnsmessage.ClassINET}, Body: &dnsmessage.NSResource{NS: name}}}
			}
			_, _ = queries.WriteTo(must(m.Pack()), client)
		}
	}()
}
