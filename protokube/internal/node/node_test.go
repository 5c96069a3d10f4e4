package node_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/store/dir"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/mirror"
	"github.com/keelson/keelson/protokube/internal/node"
	"github.com/keelson/keelson/protokube/internal/roster"
	"github.com/keelson/keelson/protokube/internal/routes"
	"github.com/keelson/keelson/tests/testenv"
	"github.com/keelson/keelson/tests/testenv/apiserver"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// options returns a cluster of two revisions, in which the machine i-w is the node w, and i-gone was the node gone.
func options(t *testing.T) node.Options {
	ctx, log := t.Context(), slog.New(slog.DiscardHandler)
	cluster, problems := state.Cluster{Store: must(dir.Open(ctx, t.TempDir()))}, report.NewBoard(log)
	startup := nodeconfig.Taint{Key: "startup", Effect: "NoSchedule"}
	for i, declared := range []nodeconfig.Node{
		{Labels: map[string]string{"dropped": "1", "changed": "1"}, Taints: []nodeconfig.Taint{startup, {Key: "dropped", Effect: "NoSchedule"}}},
		{Labels: map[string]string{"changed": "2"}, Taints: []nodeconfig.Taint{startup, {Key: "added", Effect: "NoExecute"}}},
	} {
		groups := map[string]state.Group{"nodes": {Config: &nodeconfig.Config{Node: declared, Network: nodeconfig.Network{Builtin: true}}}}
		groups["six"] = state.Group{Config: &nodeconfig.Config{Network: nodeconfig.Network{Delegated: true}}}
		groups["cloudy"] = state.Group{Config: &nodeconfig.Config{Kubelet: nodeconfig.Kubelet{CloudAddresses: true}}}
		must(cluster.Revision(i+1).Put(ctx, &state.Revision{Version: 1, Groups: groups}, store.Condition{}))
	}
	must(cluster.Assignments().Put(ctx, &state.Assignments{Version: 1, Published: 2}, store.Condition{}))
	must(cluster.Keys().Put(ctx, must(pki.NewKeys("test", time.Now())), store.Condition{}))
	must(cluster.Bindings().Put(ctx, &state.Bindings{Version: 1, Machines: map[string]state.Binding{
		"i-w":      {Machine: cloud.Machine{ID: "i-w", Node: "w", Group: "nodes", Zone: "z", AddressList: iplist.Addresses("10.0.0.1")}, Revision: 1},
		"i-six":    {Machine: cloud.Machine{ID: "i-six", Node: "six", Group: "six"}, Revision: 1},
		"i-c":      {Machine: cloud.Machine{ID: "i-c", Node: "c", Group: "cloudy"}, Revision: 1},
		"i-again":  {Machine: cloud.Machine{ID: "i-again", Node: "again", Group: "nodes", ProviderID: "p", Launched: time.Now().Add(time.Hour)}, Revision: 1},
		"i-gone":   {Machine: cloud.Machine{ID: "i-gone", Node: "gone"}, Gone: time.Now()},
		"i-reused": {Machine: cloud.Machine{ID: "i-reused", Node: "reused"}, Gone: time.Now()},
	}}, store.Condition{}))
	return node.Options{
		Mirror: mirror.New(ctx, "uid", cluster, cluster.Store, problems), Roster: roster.New(ctx, cluster, cluster.Store, problems),
		Routes: new(routes.Table), Reported: new(wait.Signal), Problems: problems, Log: log,
	}
}

type dismisser struct{ atomic.Value }

func (d *dismisser) Dismiss(_ context.Context, m cloud.Machine) error {
	d.Store(m.ID)
	return nil
}

func TestNodesFollowTheirMachines(t *testing.T) {
	opts := options(t)
	opts.API = apiserver.Start(t, "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition").Config
	var latest atomic.Pointer[report.Machine]
	latest.Store(&report.Machine{Applied: 1})
	opts.Agents = func() []report.Agent {
		return []report.Agent{{ID: "i-w", Node: "w", Connected: true, Report: *latest.Load()}}
	}
	dismissed := new(dismisser)
	opts.Dismisser = dismissed
	controller, api := must(node.New(opts)), must(typedv1.NewForConfig(opts.API))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	go func() { controller.Run(ctx); close(ended) }()
	defer func() { cancel(); <-ended }()

	is := func(want string, observe func() string) {
		t.Helper()
		testenv.Eventually(t, func() error {
			if got := observe(); got != want {
				return fmt.Errorf("got %s\nwant %s\nproblems: %v", got, want, opts.Problems.List())
			}
			return nil
		})
	}
	marks := func() string {
		n := must(api.Nodes().Get(ctx, "w", metav1.GetOptions{}))
		var all []string
		for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
			all = append(all, key[strings.LastIndex(key, "/")+1:]+"="+n.Labels[key])
		}
		for _, taint := range n.Spec.Taints {
			all = append(all, "!"+taint.Key)
		}
		return strings.Join(all, " ")
	}
	must(api.Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "w", Labels: map[string]string{"users": "x"}},
		Spec:       corev1.NodeSpec{PodCIDR: "100.96.1.0/24"},
	}, metav1.CreateOptions{}))
	is("changed=1 dropped=1 instancegroup=nodes node= zone=z users=x !startup !dropped", marks)
	is(`{"routes":{"full":true,"set":[{"node":"w","address":"10.0.0.1","podCIDR":"100.96.1.0/24"}]}}`+"\n", func() string {
		lines, _ := opts.Routes.Since(0)
		return string(slices.Concat(lines...))
	})

	edit := `{"metadata":{"labels":{"changed":null}},"spec":{"taints":[{"key":"dropped","effect":"NoSchedule"},{"key":"users","effect":"NoSchedule"}]}}`
	must(api.Nodes().Patch(ctx, "w", types.MergePatchType, []byte(edit), metav1.PatchOptions{}))
	is("changed=1 dropped=1 instancegroup=nodes node= zone=z users=x !dropped !users", marks)
	latest.Store(&report.Machine{Applied: 2})
	is("changed=2 instancegroup=nodes node= zone=z users=x !users !added", marks)

	addPods := func(node, prefix string) {
		for name, owners := range map[string][]metav1.OwnerReference{
			"app": nil, "daemon": {{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "d", UID: "d", Controller: new(true)}},
		} {
			must(api.Pods("default").Create(ctx, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: prefix + name, OwnerReferences: owners},
				Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "c", Image: "i"}}},
			}, metav1.CreateOptions{}))
		}
	}
	podNames := func(version string) string {
		var names []string
		for _, pod := range must(api.Pods("default").List(ctx, metav1.ListOptions{ResourceVersion: version})).Items {
			names = append(names, pod.Name)
		}
		slices.Sort(names)
		return strings.Join(names, " ")
	}
	addPods("w", "")
	latest.Store(&report.Machine{Applied: 2, Notice: &report.Notice{Kind: report.NoticeScaleIn}})
	is("true app:true daemon:false", func() string {
		got := fmt.Sprint(must(api.Nodes().Get(ctx, "w", metav1.GetOptions{})).Spec.Unschedulable)
		for _, pod := range must(api.Pods("default").List(ctx, metav1.ListOptions{})).Items {
			got += fmt.Sprintf(" %s:%t", pod.Name, pod.DeletionTimestamp != nil)
		}
		return got
	})

	if id := dismissed.Load(); id != nil {
		t.Errorf("%s was dismissed while its pod was still stopping", id)
	}
	must(0, api.Pods("default").Delete(ctx, "app", *metav1.NewDeleteOptions(0)))
	is("i-w", func() string { return fmt.Sprint(dismissed.Load()) })

	for name, machine := range map[string]string{"foreign": "", "reused": "i-reused", "restored": "i-old", "gone": "", "left": ""} {
		meta := metav1.ObjectMeta{Name: name, Annotations: map[string]string{"keelson.dev/machine": machine}}
		must(api.Nodes().Create(ctx, &corev1.Node{ObjectMeta: meta}, metav1.CreateOptions{}))
	}
	addPods("gone", "gone-")
	addPods("reused", "reused-")
	is("daemon gone-app gone-daemon reused-app reused-daemon", func() string { return podNames("0") })
	is("<nil> foreign reused w", func() string {
		got := fmt.Sprint(controller.RemoveGone(ctx, map[string]cloud.Machine{"i-new": {Node: "reused"}}, "left", "reused"))
		for _, n := range must(api.Nodes().List(ctx, metav1.ListOptions{})).Items {
			got += " " + n.Name
		}
		return got
	})
	is("daemon gone-app reused-app reused-daemon", func() string { return podNames("") })
}

// tending runs a controller to which the agents of these Nodes are connected.
func tending(t *testing.T, names ...string) (*node.Controller, typedv1.NodeInterface) {
	opts := options(t)
	opts.API = apiserver.Start(t, "--disable-admission-plugins=TaintNodesByCondition").Config
	opts.Agents = func() (agents []report.Agent) {
		for _, name := range names {
			agents = append(agents, report.Agent{ID: "i-" + name, Node: name, Connected: true, Report: report.Machine{Applied: 1}})
		}
		return agents
	}
	controller, ended := must(node.New(opts)), make(chan struct{})
	go func() { controller.Run(t.Context()); close(ended) }()
	t.Cleanup(func() { <-ended })
	return controller, must(typedv1.NewForConfig(opts.API)).Nodes()
}

func TestANodeWaitsOnlyBrieflyForTheCloudsController(t *testing.T) {
	t.Parallel()
	_, nodes := tending(t, "c", "w")
	taints := []corev1.Taint{{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: "NoSchedule"}, {Key: "users", Effect: "NoSchedule"}}
	for _, name := range []string{"w", "c"} {
		must(nodes.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{Taints: taints}}, metav1.CreateOptions{}))
	}
	began := time.Now()
	taintsOf := func(name string) []corev1.Taint {
		return must(nodes.Get(t.Context(), name, metav1.GetOptions{})).Spec.Taints
	}
	for !slices.Equal(taintsOf("c"), taints[1:]) {
		if !wait.Sleep(t.Context(), 100*time.Millisecond) || time.Since(began) > 2*time.Minute {
			t.Fatalf("the Node still has %v", taintsOf("c"))
		}
	}
	if waited := time.Since(began); waited < 10*time.Second {
		t.Errorf("the cloud's controller had only %s", waited)
	}
	if !slices.Contains(taintsOf("w"), taints[0]) {
		t.Error("a Node whose spec asks to wait lost the taint")
	}
}

func TestARecreatedMachineGetsANewNode(t *testing.T) {
	t.Parallel()
	controller, nodes := tending(t, "again")
	for _, name := range []string{"again", "booting", "forged", "host", "same"} {
		meta := metav1.ObjectMeta{Name: name, Annotations: map[string]string{"keelson.dev/machine": "old"}}
		must(nodes.Create(t.Context(), &corev1.Node{ObjectMeta: meta}, metav1.CreateOptions{}))
	}
	later := time.Now().Add(time.Minute)
	live := map[string]cloud.Machine{
		"i-again": {ID: "i-again", Node: "again"}, // left to the pass over the agents
		"b":       {ID: "b", Node: "booting", ProviderID: "p", Launched: later},
		"f":       {ID: "f", Node: "forged", ProviderID: "p", Launched: time.Now().Add(-time.Hour)},
		"h":       {ID: "h", Node: "host", Launched: later},
		"old":     {ID: "old", Node: "same", ProviderID: "p", Launched: later},
	}
	testenv.Eventually(t, func() error {
		got := fmt.Sprint(controller.RemoveGone(t.Context(), live))
		for _, n := range must(nodes.List(t.Context(), metav1.ListOptions{})).Items {
			got += " " + n.Name
		}
		if got != "<nil> forged host same" {
			return fmt.Errorf("got %s", got)
		}
		return nil
	})
}
