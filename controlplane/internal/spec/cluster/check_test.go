package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/tests/testenv/cloudtest"
)

var clouds = cloudtest.Described()

// edited returns a sound AWS spec with --set values applied: those that start with ig. to its workers.
func edited(t testing.TB, sets ...string) []*document.Document {
	t.Helper()
	docs, err := Generate(clouds, Request{Name: "a.k8s.local", Zones: []string{"eu-west-1a"}})
	if err != nil {
		t.Fatal(err)
	}
	for _, set := range sets {
		d := docs[0]
		if rest, ok := strings.CutPrefix(set, "ig."); ok {
			d, set = docs[2], rest
		}
		if err := Fields(clouds, "").Edit(d, []string{set}, nil); err != nil {
			t.Fatal(err)
		}
	}
	return docs
}

func lines(r *Report) string {
	var b strings.Builder
	for i, problems := range [][]document.Problem{r.Errors, r.Unsupported, r.Warnings} {
		for _, p := range problems {
			fmt.Fprintf(&b, "%c %d %s: %s\n", "EUW"[i], p.Line, p.Path, p.Message)
		}
	}
	return b.String()
}

func TestEachMistakeIsReportedOnce(t *testing.T) {
	for _, c := range []struct{ sets, class, want string }{
		{"metadata.name=a.k8s.local", "", ""},
		{"spec.cloudProvider=hetzner", "E", `the cloud "hetzner" is not supported`},
		{"spec.containerd.version=1.7.28", "E", "containerd 1.7.28 is too old"},
		{"spec.kubeProxy.enabled=false", "W", "does not serve Services"},
		{"spec.kubernetesVersion=1.34", "E", `"1.34" is not a full release`},
		{"spec.kubernetesVersion=1.30.4", "E", "1.30.4 is not supported"},
		{"spec.kubernetesVersion=https://example.com/release/v1.40.0-alpha.1.2+abc/", "W", "the last that this Keelson knows"},
		{"spec.kubernetesVersion=https://example.com/release/v1.35.0-alpha.1.2+abc/", "", ""},
		{"spec.podCIDR=172.20.0.0/17", "E", "spec.podCIDR: 172.20.0.0/17 overlaps spec.networkCIDR"},
		{"spec.serviceClusterIPRange=100.96.0.0/16", "E", "overlaps spec.podCIDR"},
		{"spec.serviceClusterIPRange=10.0.0.0/8", "E", "is too large"},
		{"spec.serviceClusterIPRange=10.0.0.0/30", "E", "is too small"},
		{"spec.podCIDR=10.0.0.0/24", "E", "holds a /24 for 1 nodes, and the groups may grow to 2"},
		{"spec.podCIDR=10.0.0.0/24 spec.kubeControllerManager.nodeCIDRMaskSize=26", "", ""},
		{"spec.podCIDR=10.0.0.1/16", "E", "did you mean 10.0.0.0/16?"},
		{"spec.subnets[0].cidr=10.0.0.0/24", "E", "is outside networkCIDR"},
		{`spec.subnets={"name":"b","cidr":"172.20.1.0/24"}`, "E", "overlaps spec.subnets[0].cidr"},
		{"spec.subnets[0].cidr=172.20.0.0/28 ig.spec.maxSize=20", "E", "they hold 12 machines, not 20"},
		{"spec.sshAccess=10.0.0.1", "E", "spec.sshAccess[2]: must be a range"},
		{"spec.kubeDNS.serverIP=10.0.0.10", "E", "is not an address in serviceClusterIPRange"},
		{"spec.kubeDNS.upstreamNameservers=dns.example.com", "E", "must be an IP address"},
		{"spec.networking.cilium=", "E", "takes one choice, not builtin and cilium"},
		{"spec.certificateLifetime=10s", "E", "must be at least 1m"},
		{"spec.etcdClusters[0].name=cilium spec.etcdClusters[1].name=main", "U", `the etcd cluster "cilium"`},
		{"spec.etcdClusters[0].manager.env=ETCD_DATA_DIR=/tmp", "E", "is set by protokube"},
		{"spec.etcdClusters[0].version=3.5.9", "U", "etcd before 3.6"},
		{"spec.etcdClusters[0].image=example.com/etcd:1", "E", "needs version"},
		{"spec.etcdClusters[0].manager.env=ETCD_MANAGER_HOURLY_BACKUPS_RETENTION=1d", "", ""},
		{"spec.etcdClusters[0].manager.env=ETCD_MANAGER_DAILY_BACKUPS_RETENTION=9999y", "E", "must be a time such as"},
		{"spec.assets.containerProxy=https://proxy.example.com", "E", "must be a registry's host"},
		{"spec.assets.containerProxy=a.example.com spec.assets.containerRegistry=b.example.com", "E", "cannot be used beside containerRegistry"},
		{"spec.containerd.packages.urlAmd64=https://example.com/c.tgz", "E", "hashAmd64: must be the file's SHA-256"},
		{"spec.containerd.runc.packages.hashArm64=" + strings.Repeat("a", 64), "E", "urlArm64: must be an https://"},
		{"spec.containerd.skipInstall=true spec.containerd.logLevel=debug", "W", "logLevel: has no effect: with containerd.skipInstall"},
		{"spec.networking.kopeio=", "W", "kopeio: is taken as builtin"},
		{"spec.karpenter.enabled=true", "U", "Karpenter"},
		{"spec.karpenter.enabled=false", "W", "it is not enabled"},
		{"spec.target.terraform.x=y", "U", "Terraform"},
		{"spec.kubeAPIServer.cloudProvider=external", "W", "has no effect"},
		{"spec.kubeAPIServer.cloudProvider=aws", "U", "retired this flag"},
		{"spec.kubeAPIServer.extraArgs=audit-log-pth=-", "E", `did you mean "audit-log-path"?`},
		{"spec.kubelet.config.maxPod=3", "W", `did you mean "maxPods"?`},
		{"spec.project=p", "W", "it applies only on gce"},
		{"spec.sysctlParameters=swappiness", "E", "must be key=value"},
		{"spec.packages=--force", "E", "must be a package's name"},
		{`spec.fileAssets={"name":"../../x"}`, "E", "must be a full path"},
		{`spec.fileAssets={"name":"x","isBase64":true,"content":"a"}`, "E", "illegal base64"},
		{`spec.fileAssets={"name":"x","isBase64":true,"content":"YQ=="}`, "", ""},
		{`spec.fileAssets={"name":"x","roles":["Worker"]}`, "E", "spec.fileAssets[0].roles[0]: must be ControlPlane"},
		{`spec.hooks={"name":"x"}`, "E", "needs either manifest or execContainer"},
		{`spec.hooks={"manifest":"x","before":["a\nb"]}`, "E", "must be a systemd unit's name"},
		{`spec.containerd.configAdditions=a..b=1`, "E", "is not a dotted TOML path"},
		{`spec.addons={"name":"x"}`, "E", "needs either manifest or chart"},
		{"ig.spec.minSize=3", "E", "3 is above maxSize, 1"},
		{"ig.metadata.name=Nodes_1", "E", "must be a DNS name"},
		{"ig.spec.subnets[0]=eu-west-1b", "E", `no subnet "eu-west-1b"; did you mean "eu-west-1a"?`},
		{"ig.spec.taints=a=b", "E", "must be key=value:Effect"},
		{"ig.spec.taints=a=b:Never", "U", `the taint effect "Never"`},
		{"ig.spec.nodeLabels=a/b/c=d", "E", `spec.nodeLabels["a/b/c"]: the key`},
		{"spec.rollingUpdate.maxSurge=0 ig.spec.rollingUpdate.maxUnavailable=0%", "E", "are both 0"},
		{"ig.spec.image=flatcar/Flatcar-stable-*", "E", "it is Flatcar"},
		{"ig.spec.manager=Karpenter", "U", "Karpenter"},
	} {
		t.Run(c.sets, func(t *testing.T) {
			set, report := Parse(edited(t, strings.Fields(c.sets)...), Options{Providers: clouds})
			if len(report.Errors) == 0 {
				report.Errors = set.Conflicts
			}
			got := lines(report)
			if strings.Count(got, "\n") != len(c.class) || !strings.HasPrefix(got, c.class) || !strings.Contains(got, c.want) {
				t.Errorf("got\n%swant one %s with %q", got, c.class, c.want)
			}
		})
	}
}

func TestCheckRefusesWhatNoChartCanBeGiven(t *testing.T) {
	sets := []string{"spec.metricsServer.enabled=true", "spec.metricsServer.insecure=false", "spec.nodeProblemDetector.enabled=true", "spec.nodeProblemDetector.image=untagged"}
	got := lines(Check(edited(t, sets...), clouds, time.Time{}))
	for _, want := range []string{"spec.metricsServer: insecure: false needs certManager.enabled", "spec.nodeProblemDetector: image needs a tag"} {
		if !strings.Contains(got, want) {
			t.Errorf("got\n%swant %q", got, want)
		}
	}
	if got := lines(Check(edited(t, sets[0], sets[1], "spec.certManager.enabled=true"), clouds, time.Time{})); got != "" {
		t.Errorf("with cert-manager: %s", got)
	}
	if got := lines(Check(edited(t, "spec.networking.flannel.backend=udp"), clouds, time.Time{})); strings.Count(got, "udp") != 1 {
		t.Errorf("want one problem with udp, got\n%s", got)
	}
}

func TestAllProblemsAtOnceWithTheirLines(t *testing.T) {
	data, err := os.ReadFile("testdata/mistakes.yaml")
	if err != nil {
		t.Fatal(err)
	}
	docs, err := document.Parse("f", data)
	if err != nil {
		t.Fatal(err)
	}
	// Each line of the file says in a comment what is to be reported on it.
	got := lines(Check(docs, clouds, time.Time{}))
	for i, line := range strings.Split(string(data), "\n") {
		if _, want, ok := strings.Cut(line, " # "); ok {
			at := strings.Index(got, fmt.Sprintf("%c %d ", want[0], i+1))
			found, rest, _ := strings.Cut(got[max(at, 0):], "\n")
			if at < 0 || !strings.Contains(found, want[2:]) {
				t.Errorf("line %d: nothing like %q in\n%s", i+1, want, got)
				continue
			}
			got = got[:at] + rest
		}
	}
	if got != "" {
		t.Errorf("also got\n%s", got)
	}
}

func TestStages(t *testing.T) {
	docs := edited(t)
	grown := append(edited(t, "ig.spec.role=ControlPlane", "ig.metadata.name=second")[2:], docs...)
	for name, c := range map[string]struct {
		docs []*document.Document
		from Stage
	}{"a group without a member": {grown, Edited}, "a Cluster alone": {docs[:1], Partial}, "groups alone": {docs[1:], Partial}} {
		for stage := Final; stage <= Partial; stage++ {
			if _, r := Parse(c.docs, Options{Providers: clouds, Stage: stage}); (r.Err() == nil) != (stage >= c.from) || lines(r) == "" {
				t.Errorf("%s at stage %d: %s", name, stage, lines(r))
			}
		}
	}
}

func TestCalicosEBPFModeReplacesKubeProxy(t *testing.T) {
	const calico = "spec.networking.calico.bpfEnabled="
	for want, edits := range map[string][]string{
		"false": {calico + "true"},
		"true":  {calico + "true", "spec.kubeProxy.enabled=true"},
		"":      {calico + "false"},
	} {
		docs := edited(t, edits...)
		if err := Fields(clouds, "").Edit(docs[0], nil, []string{"spec.networking.builtin"}); err != nil {
			t.Fatal(err)
		}
		set, report := Parse(docs, Options{Providers: clouds})
		if err := report.Err(); err != nil {
			t.Fatal(err)
		}
		if got := set.Cluster.Spec.KubeProxy.Text("enabled"); got != want {
			t.Errorf("%s: kubeProxy.enabled is %q, want %q", edits, got, want)
		}
	}
}

func TestDefaults(t *testing.T) {
	set, report := Read("a", `
{apiVersion: kops/v1alpha2, kind: Cluster, metadata: {name: a.example.com},
 spec: {cloudProvider: aws, kubernetesVersion: v1.33.4, subnets: [{name: s, zone: z}], rollingUpdate: {maxSurge: 2}}}
---
{apiVersion: kops/v1alpha2, kind: InstanceGroup, metadata: {name: m}, spec: {role: Master}}
---
{apiVersion: kops/v1alpha2, kind: InstanceGroup, metadata: {name: n}, spec: {role: Node, minSize: 0, rollingUpdate: {maxSurge: 0}}}`, Options{Providers: clouds})
	if got := lines(report); got != "" {
		t.Fatal(got)
	}
	s, m, n := set.Cluster.Spec, set.Groups[0].Spec, set.Groups[1].Spec
	got := fmt.Sprintln(s.KubernetesVersion, s.PodCIDR, s.ServiceClusterIPRange, s.KubeDNS.ServerIP, time.Duration(s.CertificateLifetime),
		s.Networking.Builtin != nil, s.Topology.DNS.Type, s.EtcdClusters[1].Members[0].InstanceGroup,
		m.Role, *m.MaxSize, m.Zones, m.RollingUpdate.MaxSurge, *n.MaxSize, n.RollingUpdate.MaxSurge)
	if diff := cmp.Diff("1.33.4 100.96.0.0/11 100.64.0.0/13 100.64.0.10 720h0m0s true Public m ControlPlane 1 [z] 2 0 0\n", got); diff != "" {
		t.Error(diff)
	}
	if data, _ := document.Encode(set.Documents...); strings.Contains(string(data), "100.") {
		t.Errorf("a default was written in:\n%s", data)
	}
}

func TestDiffHidesSecrets(t *testing.T) {
	changes := Diff(edited(t)[:2], edited(t, "spec.kubelet.maxPods=7", `spec.fileAssets={"name":"x","content":"MARK"}`,
		"spec.egressProxy.httpProxy.host=u:MARK@proxy", `spec.addons={"values":{"auth":{"name":"MARK"}}}`, "spec.kubeAPIServer.env=A=MARK"))
	got := fmt.Sprint(changes)
	if strings.Contains(got, "MARK") || !strings.Contains(got, "spec.kubelet.maxPods: (unset) -> 7") || !strings.Contains(got, "+ InstanceGroup/nodes-eu-west-1a") {
		t.Error(got)
	}
}

func FuzzCheck(f *testing.F) {
	data, err := os.ReadFile("testdata/mistakes.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(data)
	data, _ = document.Encode(edited(f)...)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		docs, _ := document.Parse("f", data)
		for _, p := range Check(docs, clouds, time.Time{}).Errors {
			if p.File != "f" || p.Line < 1 {
				t.Errorf("no position: %v", p)
			}
		}
	})
}

// BenchmarkCheck reads and checks specs of 100 and 1,000 groups, in turns.
func BenchmarkCheck(b *testing.B) {
	check := func(groups int) func() time.Duration {
		docs := edited(b, "ig.spec.nodeLabels=example.com/tier=web", "ig.spec.taints=a=b:NoSchedule", "ig.spec.kubelet.maxPods=50")
		for i := len(docs) - 1; i < groups; i++ {
			docs = append(docs, docs[2].Clone())
			document.Put(document.Child(docs[i+1].Root, "metadata"), "name", document.Scalar(document.TagString, fmt.Sprint("nodes-", i)))
		}
		data, _ := document.Encode(docs...)
		return func() time.Duration {
			start := time.Now()
			docs, _ := document.Parse("f", data)
			if got := lines(Check(docs, clouds, time.Time{})); got != "" || len(docs) != groups+1 {
				b.Fatal(got, len(docs))
			}
			return time.Since(start)
		}
	}
	small, large := check(100), check(1000)
	var smallTime, largeTime time.Duration
	for b.Loop() {
		smallTime, largeTime = smallTime+small(), largeTime+large()
	}
	each, ratio := smallTime/time.Duration(b.N), float64(largeTime)/float64(smallTime)
	b.ReportMetric(each.Seconds()*1000, "ms/100-groups")
	b.ReportMetric(ratio, "x/1000-groups")
	if each > 200*time.Millisecond || ratio > 12 {
		b.Errorf("100 groups take %v (target 200ms), and 1,000 take %.1f times as long (target 12)", each, ratio)
	}
}

func TestUserDataThatAWarmPoolMayCutShort(t *testing.T) {
	const script, boothook = "additionalUserData: [{name: a, type: text/x-shellscript, content: b}]", "additionalUserData: [{name: a, type: text/cloud-boothook, content: b}]"
	wantOneProblem(t, []oneProblem{
		{nodes: script},
		{nodes: "warmPool: {enableLifecycleHook: true}, " + script, want: "W before this part has ended"},
		{cluster: "warmPool: {minSize: 1}", nodes: script, want: "W before this part has ended"},
		{cluster: "warmPool: {minSize: 1}", nodes: "warmPool: {maxSize: 0}, " + script},
		{cluster: "warmPool: {minSize: 1}", nodes: boothook},
	})
}
