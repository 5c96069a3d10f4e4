//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/report"
	"github.com/keelson/keelson/tests/internal/harness"
)

func decodeEtcd[T any](r harness.Result) (v T, err error) {
	if err := r.Err(); err != nil {
		return v, err
	}
	return v, json.Unmarshal([]byte(r.Stdout), &v)
}

func etcdVolumes(c *harness.Cluster) []cloud.Volume {
	c.T.Helper()
	volumes, err := decodeEtcd[[]cloud.Volume](c.Try("toolbox", "local", "volumes", "-o", "json"))
	if err != nil {
		c.T.Fatal(err)
	}
	return volumes
}

// etcdWhole waits until main and events each have this many members, all healthy voters on machines that are
// not among those gone. It returns the machine of main's leader.
func etcdWhole(c *harness.Cluster, members int, gone ...string) (leader string) {
	c.T.Helper()
	c.Eventually(fmt.Sprintf("etcd has %d healthy members", members), harness.Patience, func() error {
		all, err := decodeEtcd[[]report.Etcd](c.Try("etcd", "status", "-o", "json"))
		if err != nil || len(all) != 2 {
			return errors.Join(err, errors.New("no status of main and events"))
		}
		for _, e := range all {
			if len(e.Members) != members || slices.ContainsFunc(e.Members, func(m report.EtcdMember) bool {
				return !m.Healthy || m.Learner || slices.Contains(gone, m.Machine)
			}) {
				return errors.New(c.Try("etcd", "status").Stdout)
			}
			if i := slices.IndexFunc(e.Members, func(m report.EtcdMember) bool { return m.Leader }); i >= 0 && e.Cluster == "main" {
				leader = e.Members[i].Machine
			}
		}
		return nil
	})
	return leader
}

// etcdSays waits until the status holds a text.
func etcdSays(c *harness.Cluster, text string) {
	c.T.Helper()
	c.Eventually("etcd status says "+text, harness.Patience, func() error {
		if r := c.Try("etcd", "status"); !strings.Contains(r.Stdout, text) {
			return errors.New(r.Stdout + r.Stderr)
		}
		return nil
	})
}

// writeNumberedKeys creates ConfigMaps until the test ends. The function that it returns waits for
// further writes to be acknowledged, and then fails the test unless all that were are there.
func writeNumberedKeys(c *harness.Cluster) (verify func()) {
	configMaps := c.Kube().CoreV1().ConfigMaps("default")
	var mu sync.Mutex
	var acknowledged []string
	var wg sync.WaitGroup
	c.T.Cleanup(wg.Wait)
	wg.Go(func() {
		for n, ctx := 0, c.T.Context(); ctx.Err() == nil; n++ {
			key := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("key-%06d", n)}}
			if _, err := configMaps.Create(ctx, key, metav1.CreateOptions{}); err == nil {
				mu.Lock()
				acknowledged = append(acknowledged, key.Name)
				mu.Unlock()
			}
			time.Sleep(200 * time.Millisecond)
		}
	})
	sofar := func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(acknowledged)
	}
	return func() {
		c.T.Helper()
		before := len(sofar())
		c.Eventually("writes go on", harness.Patience, func() error {
			want := sofar()
			if len(want) < before+3 {
				return errors.New("none is acknowledged")
			}
			have, err := configMaps.List(context.Background(), metav1.ListOptions{})
			if err != nil {
				return err
			}
			for _, name := range want {
				if !slices.ContainsFunc(have.Items, func(m corev1.ConfigMap) bool { return m.Name == name }) {
					c.T.Fatalf("%s was acknowledged, and is lost", name)
				}
			}
			c.Logf("all %d acknowledged writes are there", len(want))
			return nil
		})
	}
}

func TestEtcdFaults(t *testing.T) {
	c := harness.New(t)
	c.Create("--control-plane-count", "3", "--node-count", "0")
	leader := etcdWhole(c, 3)
	verify := writeNumberedKeys(c)
	verify()
	wipeOne := func() {
		volumes := etcdVolumes(c)
		v := volumes[slices.IndexFunc(volumes, func(v cloud.Volume) bool { return v.Etcd == "main" && v.Holder == leader })]
		c.Local("wipe-volume", v.ID)
		verify()
		c.Eventually("the wiped member has data again", harness.Patience, func() error {
			return c.TryExec(v.Holder, "ls /var/lib/etcd/main/g1-*/data/member/wal").Err()
		})
		leader = etcdWhole(c, 3)
	}

	c.Local("kill", leader)
	verify()
	etcdSays(c, string(report.EtcdMemberDown))
	c.Local("start", leader)
	leader = etcdWhole(c, 3)

	c.Local("partition", leader)
	verify()
	c.Local("heal", leader)
	leader = etcdWhole(c, 3)

	c.Local("terminate", leader)
	verify()
	leader = etcdWhole(c, 3, leader)

	wipeOne()

	c.Logf("deleting the store's etcd files")
	for _, dir := range []string{"etcd", "backups"} {
		if err := os.RemoveAll(filepath.Join(c.Store, c.Name, dir)); err != nil {
			t.Fatal(err)
		}
	}
	c.Keelson("update", "cluster", "--yes")
	if _, err := os.Stat(filepath.Join(c.Store, c.Name, "etcd")); err == nil {
		t.Error("an update wrote a second permit")
	}

	gone := c.ControlPlane()
	c.Local("fault", "launch")
	for _, id := range gone {
		c.Local("terminate", id)
	}
	c.Local("fault", "launch", "--clear")
	etcdWhole(c, 3, gone...)
	verify()
	c.Ready()

	machines := c.ControlPlane()
	c.Local("fault", "store")
	c.Local("fault", "api")
	verify()
	for _, verb := range []string{"kill", "start"} {
		for _, id := range machines {
			c.Local(verb, id)
		}
	}
	verify()
	c.Local("fault", "api", "--clear")
	c.Local("fault", "store", "--clear")
	etcdWhole(c, 3)
	c.Logf("%s", c.Keelson("etcd", "defrag", "--yes"))
	verify()
}

func TestEtcdGrowth(t *testing.T) {
	c := harness.New(t)
	resize := func(count string) {
		spec := c.Keelson("create", "cluster", c.Name, "--cloud", "local", "--control-plane-count", count, "--node-count", "0",
			"--dry-run", "-o", "yaml", "--state", filepath.Join(c.Dir, "nowhere"))
		c.Keelson("replace", "--force", "-f", c.File("cluster.yaml", spec))
		c.Keelson("update", "cluster", "--yes")
	}
	c.Create("--node-count", "0")
	verify := writeNumberedKeys(c)
	verify()

	resize("3")
	etcdWhole(c, 3)
	verify()
	c.Ready()
	if backups := c.Keelson("etcd", "backups"); !strings.Contains(backups, "before adding member b") {
		t.Errorf("no backup came before the change:\n%s", backups)
	}

	resize("1")
	etcdWhole(c, 1)
	verify()
}
