package daemon_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/offsite"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
)

// asleep is long enough for a cluster to have come to rest after a change.
const asleep = time.Minute

func eachSize(t *testing.T, test func(*testing.T, *idleCluster)) {
	for _, protokubes := range []int{1, 3} {
		t.Run(fmt.Sprint(protokubes, " protokubes"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newIdleCluster(t, protokubes)) })
		})
	}
}

// docs/state.md gives the figures that this logs.
func TestAnIdleClusterIsQuiet(t *testing.T) {
	eachSize(t, func(t *testing.T, c *idleCluster) {
		const hoursInAMonth = 30 * 24
		time.Sleep(time.Hour + time.Minute) // From then on, backups are pruned too.
		for _, m := range c.meters {
			m.take()
		}
		time.Sleep(time.Hour)
		for _, p := range c.servers {
			calls, monthly := c.meters[p.id].take(), map[string]int{}
			for call, n := range calls {
				monthly[call.kind] += n * hoursInAMonth
			}
			// A versioned bucket keeps a marker for each deletion.
			reads, versions := monthly["get"], monthly["put"]+monthly["delete"]
			writes := versions + monthly["list"]
			t.Logf("%s makes %d reads, %d writes and listings, and %d versions a month; in an hour:%s", p.id, reads, writes, versions, describe(calls))
			if reads > 1_400_000 || writes > 200_000 || versions > 140_000 {
				t.Errorf("%s is over the limit of 1,400,000 reads, 200,000 writes and listings, or 140,000 versions", p.id)
			}
		}

		// Nothing was left undone to get there.
		backups, copies := must(c.state.Backups(uid, "main").List(t.Context())), must(offsite.List(t.Context(), &c.second, "test.k8s.local"))
		if newest := backups[len(backups)-1]; time.Since(newest.Time) > 15*time.Minute || len(copies) == 0 || copies[len(copies)-1].ID.Compare(newest) != 0 {
			t.Errorf("at %s the backups are %v, and their copies %v", time.Now(), backups, copies)
		}
		for _, k := range must(c.servers[0].admin.Status(t.Context())).Protokubes {
			if k.Leader != (k.Machine == "cp1") || len(k.Problems)+len(k.AutoRepair) > 0 {
				t.Errorf("%s: leads %t, and has the problems %v and %v", k.Machine, k.Leader, k.Problems, k.AutoRepair)
			}
		}
	})
}

func TestAChangeReachesMachinesOfAnIdleClusterWithoutAPoke(t *testing.T) {
	eachSize(t, func(t *testing.T, c *idleCluster) {
		var slowest time.Duration
		for round := range 20 { // at each tenth of a second between two polls
			time.Sleep(asleep + time.Duration(round)*100*time.Millisecond)
			start, target := time.Now(), wire.Target{Revision: 1, Attempt: fmt.Sprint(round)}
			c.assign(target, "w")
			if e := <-c.events; e.Target == nil || *e.Target != target {
				t.Fatalf("got %+v", e)
			}
			slowest = max(slowest, time.Since(start))
		}
		time.Sleep(asleep)
		start := time.Now()
		c.addSecret(wire.SecretDockerConfig, "{}")
		if e := <-c.events; e.Trust == nil {
			t.Fatalf("got %+v", e)
		}
		if slowest = max(slowest, time.Since(start)); slowest >= 2*time.Second {
			t.Error("that is too slow")
		}
		t.Logf("the slowest took %s", slowest)
	})
}

func TestAnIdleClusterNoticesTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, ctx := newIdleCluster(t, 3), t.Context()
		stored := func(machine string) *report.Protokube {
			r, _, _ := c.state.Report(machine).Get(ctx)
			return r
		}
		for range 100 {
			if time.Sleep(time.Second); time.Since(stored("cp3").Time) > 30*time.Second {
				t.Fatalf("the stored report is %s old", time.Since(stored("cp3").Time))
			}
		}
		for _, phase := range []report.Phase{report.Degraded, report.Ready} {
			c.workerPhase.Store(phase)
			c.within(16*time.Second, "a heartbeat and its storing", func() bool { return stored("cp3").Agents[0].Report.Phase == phase })
		}

		other := c.join(c.servers[0], "other", "gpu")
		other.Close()
		other = other.via(c.servers[1])
		defer other.Close()
		c.within(2*time.Second, "a join at another protokube", func() bool { _, err := other.Config(ctx, 1); return err == nil })

		time.Sleep(asleep)
		handover := must(c.state.RequestHandover(ctx))
		c.within(2*time.Second, "a handover", func() bool { return handover.Collect(ctx) == nil && len(handover.Answers) == 3 })
		handover.Close(ctx)

		if time.Sleep(asleep); c.revoked.Load() {
			t.Fatal("a user's account was removed")
		}
		must(c.state.Users().Put(ctx, &state.Users{Version: state.Format}, store.Condition{}))
		c.within(3*time.Second, "the removal of a user", c.revoked.Load)

		lost := func(key string) func() bool {
			if time.Sleep(asleep); c.bucket.Delete(ctx, key) != nil {
				t.Fatal(key)
			}
			return func() bool { _, _, err := c.bucket.Get(ctx, key); return err == nil }
		}
		back := lost(c.state.Bindings().Key)
		must(c.servers[0].admin.Status(ctx))
		c.within(time.Second, "the mending of an accident after a question", back)
		c.within(5*time.Second, "a new bell", lost(state.BellKey))

		time.Sleep(asleep)
		c.servers[1].stop()
		c.cloud.terminate("cp2")
		c.within(15*time.Second, "the removal of a report", func() bool { return stored("cp2") == nil })
		c.within(time.Hour, "the periodic pass", lost(c.state.Leader().Key))
	})
}

// A lease that is renewed every 3 s passes to a peer after 12 to 17 s, and to a new machine after 15 or 16.
func TestADeadLeaderOfAnIdleClusterIsReplaced(t *testing.T) {
	powerOff := func(c *idleCluster) {
		c.meters["cp1"].cut.Store(true)
		c.network.Cut(c.subnet + "1")
	}
	for name, tc := range map[string]struct {
		protokubes int
		fault      func(*idleCluster)
		limit      time.Duration
	}{
		"it loses power":     {3, powerOff, 15 * time.Second},
		"it loses the store": {3, func(c *idleCluster) { c.meters["cp1"].cut.Store(true) }, 16 * time.Second},
		"it is stopped":      {3, func(c *idleCluster) { c.servers[0].stop() }, 2 * time.Second},
		"it was alone":       {1, func(c *idleCluster) { powerOff(c); c.add(2) }, 15 * time.Second},
	} {
		for _, phase := range []time.Duration{0, 700 * time.Millisecond, 1400 * time.Millisecond} {
			t.Run(fmt.Sprint(name, " after ", phase), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c := newIdleCluster(t, tc.protokubes)
					time.Sleep(phase)
					if lease, _, err := c.state.Leader().Get(t.Context()); err != nil || lease.Version != state.RestingLease || lease.Holder != "cp1" {
						t.Fatalf("the lease is %+v, %v", lease, err)
					}
					start := time.Now()
					tc.fault(c)
					c.within(tc.limit-time.Since(start), "the election", func() bool { return c.leader() != "cp1" && c.leader() != "" })
					t.Logf("it took %s", time.Since(start))
				})
			})
		}
	}
}
