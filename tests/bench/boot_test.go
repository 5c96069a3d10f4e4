//go:build e2e && linux

package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson/keelson/tests/internal/harness"
)

const bootRuns = 5

// contender is one way to make a cluster of one control-plane machine and two workers.
type contender interface {
	// start starts the three machines, and returns as soon as it has an administrator's client.
	start() kubernetes.Interface
	addWorker()
	// onEach runs a shell script on every machine, and returns the outputs.
	onEach(script string) []string
}

// maker makes the contender of a name.
type maker struct {
	name string
	make func(*testing.B) contender
}

// times holds seconds, by contender and milestone.
type times map[[2]string][]float64

// BenchmarkBootAgainstKubeadm boots a cluster with Keelson and with kubeadm in turn, and compares the medians.
func BenchmarkBootAgainstKubeadm(b *testing.B) {
	seconds := bootInTurn(b, maker{"keelson", newKeelson}, maker{"kubeadm", newKubeadm})
	seconds.compare(b, "keelson", "kubeadm", "ready", "dns", "join")
}

// BenchmarkBaked does the same from images that have everything installed, and also compares Keelson's with its cold boot.
func BenchmarkBaked(b *testing.B) {
	seconds := bootInTurn(b, maker{"baked", bakedKeelson(b)}, maker{"kubeadm", bakedKubeadm(b)}, maker{"cold", newKeelson})
	seconds.compare(b, "baked", "kubeadm", "ready", "dns", "join")
	seconds.compare(b, "baked", "cold", "join")
}

func bootInTurn(b *testing.B, makers ...maker) times {
	seconds := times{}
	for run := range bootRuns {
		for _, m := range makers {
			ok := b.Run(fmt.Sprintf("%s-%d", m.name, run+1), func(b *testing.B) {
				for b.Loop() {
					for milestone, took := range measureBoot(b, m.make(b)) {
						key := [2]string{m.name, milestone}
						seconds[key] = append(seconds[key], took.Seconds())
						b.ReportMetric(took.Seconds(), "s/"+milestone)
					}
				}
			})
			if !ok {
				b.FailNow()
			}
		}
	}
	return seconds
}

// compare holds each milestone to half of the other's time.
func (seconds times) compare(b *testing.B, one, other string, milestones ...string) {
	const target = 0.5
	for _, milestone := range milestones {
		ours, theirs := seconds[[2]string{one, milestone}], seconds[[2]string{other, milestone}]
		if len(ours) == 0 || len(theirs) == 0 {
			continue // The -bench pattern left one of them out.
		}
		ratio := median(ours) / median(theirs)
		fmt.Printf("%-6s %s %s   %s %s   ratio %.2f (target %.1f)\n", milestone, one, spread(ours), other, spread(theirs), ratio, target)
		if ratio > target {
			b.Errorf("%s: %s takes %.2f of the time of %s, and the target is at most %g", milestone, one, ratio, other, target)
		}
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func spread(values []float64) string {
	return fmt.Sprintf("%5.1fs (%.1f to %.1f)", median(values), slices.Min(values), slices.Max(values))
}

// measureBoot times each milestone from outside, in the same way for every contender.
func measureBoot(b *testing.B, c contender) map[string]time.Duration {
	client := c.start()
	var resolved time.Time
	probed := make(chan error, 1)
	go func() {
		var err error
		resolved, err = firstLookup(b.Context(), client)
		probed <- err
	}()
	ready := nodesReady(b, client, 3)
	if err := <-probed; err != nil {
		b.Fatalf("resolve a Service from a pod: %v", err)
	}
	c.addWorker()
	joined := nodesReady(b, client, 4)

	var starts []time.Time
	for _, text := range c.onEach("systemctl show --property UserspaceTimestamp --value --timestamp us+utc") {
		start, err := time.Parse("Mon 2006-01-02 15:04:05.999999 MST", text)
		if err != nil {
			b.Fatal(err)
		}
		starts = append(starts, start)
	}
	slices.SortFunc(starts, time.Time.Compare)
	return map[string]time.Duration{"ready": ready.Sub(starts[0]), "dns": resolved.Sub(starts[0]), "join": joined.Sub(starts[3])}
}

// until retries a step, and past the harness's timeout returns its last error.
func until(ctx context.Context, step func() error) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, harness.Timeout, true, func(context.Context) (bool, error) {
		err = step()
		return err == nil, nil
	})
	return err
}

func nodesReady(b *testing.B, client kubernetes.Interface, want int) time.Time {
	err := until(b.Context(), func() error {
		nodes, err := client.CoreV1().Nodes().List(b.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		ready := slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool {
			return !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
				return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
			})
		})
		if len(ready) != want {
			return fmt.Errorf("%d of %d nodes are Ready", len(ready), want)
		}
		return nil
	})
	if err != nil {
		b.Fatal(err)
	}
	return time.Now()
}

// firstLookup starts a pod as soon as the API takes one, and returns when that pod first resolved a Service.
func firstLookup(ctx context.Context, client kubernetes.Interface) (time.Time, error) {
	pods := client.CoreV1().Pods(metav1.NamespaceDefault)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "lookup"}, Spec: corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever,
		Containers: []corev1.Container{{Name: "main", Image: harness.Busybox, Command: []string{"sh", "-c",
			"until timeout 1 nslookup -type=a kubernetes.default.svc.cluster.local >/dev/null 2>&1; do sleep 0.1; done; echo resolved"}}},
	}}
	if err := until(ctx, func() error { _, err := pods.Create(ctx, pod, metav1.CreateOptions{}); return err }); err != nil {
		return time.Time{}, err
	}
	var log []byte
	err := until(ctx, func() error {
		now, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if err == nil && now.Status.Phase != corev1.PodSucceeded {
			return errors.New("the pod is " + string(now.Status.Phase))
		}
		log, err = pods.GetLogs(pod.Name, &corev1.PodLogOptions{Timestamps: true}).DoRaw(ctx)
		return err
	})
	if err != nil {
		return time.Time{}, err
	}
	return time.Parse(time.RFC3339Nano, strings.TrimSuffix(string(log), " resolved\n"))
}

type keelson struct {
	*harness.Cluster
	flags []string
}

func newKeelson(b *testing.B) contender { return keelson{Cluster: harness.New(b)} }

// bakedKeelson bakes the control plane's image, which has all that a worker needs too.
func bakedKeelson(b *testing.B) func(*testing.B) contender {
	c, image := harness.New(b), filepath.Join(b.TempDir(), "image")
	c.Create("--node-count", "1")
	c.Keelson("toolbox", "bake", c.Instances()[0].Group, "--out", image)
	c.Keelson("delete", "cluster", "--yes")
	return func(b *testing.B) contender { return keelson{harness.New(b), []string{"--image", image}} }
}

func (k keelson) start() kubernetes.Interface {
	k.Keelson(append([]string{"create", "cluster", k.Name, "--cloud", "local", "--node-count", "2", "--yes"}, k.flags...)...)
	return k.Kube()
}

func (k keelson) addWorker() {
	k.Keelson("edit", "instancegroup", "nodes", "--set", "spec.minSize=3", "--set", "spec.maxSize=3")
	k.Keelson("update", "cluster", "--yes")
}

func (k keelson) onEach(script string) (outputs []string) {
	for _, instance := range k.Instances() {
		outputs = append(outputs, k.Exec(instance.ID, script))
	}
	return outputs
}
