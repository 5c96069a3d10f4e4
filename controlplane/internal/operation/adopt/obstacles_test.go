package adopt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/operation/adopt/kops"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/store/dir"
)

func TestAnOldClusterGetsEveryRemedyAtOnce(t *testing.T) {
	completed := kopsSpec(`kubernetesVersion: 1.29.4, topology: {dns: {type: Private}}, api: {loadBalancer: {class: Classic}}, networking: {kubenet: {}},
  etcdClusters: [{name: main, version: 3.4.13}]`)[0]
	k := &checker{Adoption: &Adoption{Name: "a.k8s.local"}, Plan: &Plan{}, theirs: &kops.Cluster{Completed: completed}}
	k.checkKops(completed)
	for _, want := range []string{
		"with kOps 1.30: kops upgrade cluster a.k8s.local --yes && kops update cluster a.k8s.local --yes && kops rolling-update cluster a.k8s.local --yes\n",
		"with kOps 1.32: kops upgrade cluster a.k8s.local --yes && kops reconcile cluster a.k8s.local --yes",
		"--set spec.networking.topology.dns=None", "--set spec.api.loadBalancer.class=Network", "kubenet", "etcd main is at 3.4.13",
	} {
		if got := fmt.Sprint(k.Obstacles); !strings.Contains(got, want) {
			t.Errorf("%s\nlacks %q", got, want)
		}
	}
}

func TestGCEIsRefusedByName(t *testing.T) {
	root := dir.At(t.TempDir())
	must(store.Write(t.Context(), root, "a.k8s.local/config", []byte("{apiVersion: kops.k8s.io/v1alpha2, kind: Cluster, metadata: {name: a.k8s.local}, spec: {cloudProvider: gce}}"), store.Condition{}))
	a := &Adoption{Env: access.Env{Store: root}, Name: "a.k8s.local"}
	must(0, a.Open(t.Context()))
	plan := must(a.Check(t.Context()))
	if got := fmt.Sprint(plan.Obstacles); !strings.Contains(got, "cannot adopt a cluster on GCE for now") {
		t.Errorf("the obstacles are %s", got)
	}
	if a.Run(t.Context(), plan) == nil || len(must(root.List(t.Context(), ""))) != 1 {
		t.Error("it was adopted all the same")
	}
}
