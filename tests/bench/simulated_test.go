//go:build e2e

package bench

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/cloud"
	aws "github.com/keelson/keelson/internal/cloud/aws/infra"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/store/s3"
	"github.com/keelson/keelson/tests/testenv/awstest"
)

const podsPerNode = 10

// simulateControlPlane gives the fleet's cluster a protokube and an API on loopback, by which each of moto's machines is healthy.
func simulateControlPlane(b *testing.B, account *awstest.Server) {
	for _, variable := range account.Env() {
		name, value, _ := strings.Cut(variable, "=")
		b.Setenv(name, value)
	}
	ctx := b.Context()
	root, err := s3.Open(ctx, "s3://state")
	must(b, err)
	c := state.Open(root, fleetName)
	record, _, recordErr := c.Record().Get(ctx)
	revision, _, revisionErr := c.Revision(1).Get(ctx)
	keys, _, err := c.Keys().Get(ctx)
	must(b, errors.Join(recordErr, revisionErr, err))
	infra, err := new(aws.Provider).Connect(ctx, cloud.Ref{Name: fleetName, UID: record.UID, StoreURL: "s3://state/" + fleetName, Spec: revision.Cluster})
	must(b, err)
	groups, err := infra.Groups(ctx)
	must(b, err)

	leader := report.Protokube{Version: report.Version, Leader: true, Published: 1, Time: time.Now()}
	var nodes corev1.NodeList
	var pods corev1.PodList
	for _, g := range groups {
		for _, m := range g.Machines {
			leader.Agents = append(leader.Agents, report.Agent{ID: m.ID, Node: m.Node, Group: g.Name, Role: g.Role, Connected: true, Received: leader.Time,
				Report: report.Machine{Time: leader.Time, Phase: report.Ready, Target: 1, Applied: 1, LastGood: 1}})
			nodes.Items = append(nodes.Items, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Node},
				Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}})
			if pods.Items = append(pods.Items, podsOf(m)...); g.Role == nodeconfig.ControlPlane {
				leader.Machine = m.ID
			}
		}
	}
	for _, etcd := range revision.Etcd {
		for member := range etcd.Members {
			leader.Etcd = append(leader.Etcd, report.Etcd{Cluster: etcd.Name, Member: member, Generation: 1, Quorum: true,
				Members: []report.EtcdMember{{Name: member, Machine: leader.Machine, Volume: "vol", Healthy: true}}})
		}
	}
	protokube := serveAs(b, keys, pki.Wire, wire.ServerName, map[string][]byte{
		wire.AdminStatus: encode(b, report.Cluster{Protokubes: []report.Protokube{leader}}), wire.AdminCommand: machineDump(b),
	})
	api := serveAs(b, keys, pki.Kubernetes, nodeconfig.APIName(fleetName), map[string][]byte{"/api/v1/nodes": encode(b, nodes), "/api/v1/pods": encode(b, pods)})
	_, outputsErr := c.Outputs().Update(ctx, func(o *state.Outputs) error { o.API, o.Protokube = api, protokube; return nil })
	_, reportErr := c.Report(leader.Machine).Put(ctx, &leader, store.Condition{})
	_, err = c.Bindings().Put(ctx, &state.Bindings{Version: state.Format}, store.Condition{})
	must(b, errors.Join(outputsErr, reportErr, err))
}

func podsOf(m cloud.Machine) (pods []corev1.Pod) {
	apps := []string{"kube-proxy"}
	if m.Role == nodeconfig.ControlPlane {
		apps = append(apps, "kube-apiserver", "kube-controller-manager", "kube-scheduler")
	}
	for i := range podsPerNode {
		pod := corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint(m.ID, "-", i)},
			Spec:       corev1.PodSpec{NodeName: m.Node, Containers: []corev1.Container{{Name: "a", Image: "none"}}},
			Status:     corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{Ready: true}}},
		}
		if i < len(apps) {
			pod.Namespace, pod.Labels, pod.Spec.PriorityClassName = "kube-system", map[string]string{"k8s-app": apps[i]}, "system-node-critical"
		}
		pods = append(pods, pod)
	}
	return pods
}

// machineDump returns an archive with a journal of 2,000 lines.
func machineDump(b *testing.B) []byte {
	var journal, archive bytes.Buffer
	for i := range 2000 {
		fmt.Fprintf(&journal, "2026-01-02T15:04:05Z node kubelet[812]: I0102 15:04:05.%06d 812 reconciler_common.go:251] \"Volume attached\" pod=\"shop/web-%[1]d\"\n", i)
	}
	zip := gzip.NewWriter(&archive)
	files := tar.NewWriter(zip)
	must(b, files.WriteHeader(&tar.Header{Name: "kubelet.log", Size: int64(journal.Len())}))
	_, err := files.Write(journal.Bytes())
	must(b, errors.Join(err, files.Close(), zip.Close()))
	return archive.Bytes()
}

func encode(b *testing.B, v any) []byte {
	data, err := json.Marshal(v)
	must(b, err)
	return data
}

// serveAs answers each path with its body, and any other with an empty object. It returns its address.
func serveAs(b *testing.B, keys *pki.Keys, keyset, name string, bodies map[string][]byte) string {
	ca, err := keys.Primary(keyset).Authority()
	must(b, err)
	credential, err := ca.Credential(pki.Leaf{Names: []string{name}, Server: true, Lifetime: time.Hour}, time.Now())
	must(b, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body, ok := bodies[r.URL.Path]
		if !ok {
			body = []byte("{}")
		}
		_, _ = w.Write(body)
	}))
	server.EnableHTTP2, server.TLS = true, &tls.Config{Certificates: []tls.Certificate{*credential}}
	server.StartTLS()
	b.Cleanup(server.Close)
	return server.Listener.Addr().String()
}
