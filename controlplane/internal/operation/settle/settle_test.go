package settle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/pkg/spec"
)

func TestTheWaitForARevision(t *testing.T) {
	const timeout, second = 5 * time.Minute, time.Second
	type scene struct {
		at       time.Duration
		leader   *report.Protokube
		web, dns *report.Addon
		group    *cloud.GroupStatus
		silent   *error
	}
	unhealthy := func(a *report.Addon) { a.Healthy, a.Reason = false, "has 0 of 1 pods available" }
	refuse := func(a *report.Addon) {
		*a = report.Addon{Name: a.Name, Failed: true, Refused: true, Reason: "spec.replicas: Invalid value"}
	}
	lack := func(a *report.Addon) { *a = report.Addon{Name: a.Name, Failed: true, Lacking: true, Reason: "no kind"} }
	until := func(s scene, d time.Duration, spoil func(*report.Addon)) {
		if s.at < d {
			spoil(s.web)
		}
	}
	for name, c := range map[string]struct {
		spoil       func(scene)
		takes       time.Duration
		says, blame string
	}{
		"healthy":                          {func(scene) {}, steadyFor, "", ""},
		"slow to start":                    {func(s scene) { until(s, time.Minute, unhealthy) }, time.Minute + steadyFor, "", ""},
		"never healthy":                    {func(s scene) { unhealthy(s.web) }, timeout, "addon web: has 0 of 1 pods", "web"},
		"refused":                          {func(s scene) { refuse(s.web) }, refusedFor, "addon web cannot be applied: spec.replicas: Invalid value", "web"},
		"refused for a moment":             {func(s scene) { until(s, 5*second, refuse) }, 5*second + steadyFor, "", ""},
		"another one is not healthy":       {func(s scene) { unhealthy(s.dns) }, steadyFor, "", ""},
		"another one is not applied":       {func(s scene) { refuse(s.dns) }, refusedFor, "addon dns cannot", "dns"},
		"a kind that nothing brings":       {func(s scene) { lack(s.web) }, lackingFor, "no kind", "web"},
		"a kind that may yet come":         {func(s scene) { lack(s.dns); unhealthy(s.web) }, timeout, "no kind", "web dns"},
		"healthy, on the revision before":  {func(s scene) { s.leader.AddonSource = "1/1" }, timeout, "no protokube has loaded", ""},
		"no protokube answers":             {func(s scene) { *s.silent = errors.New("refused") }, timeout, "no protokube answers", ""},
		"a new machine cannot be launched": {func(s scene) { s.group.Machines, s.group.LaunchError = nil, "no quota" }, timeout, "0 of 1 machines are ready: no quota", ""},
		"ready between two crashes": {func(s scene) {
			if s.at%(10*second) > 2*second {
				unhealthy(s.web)
			}
		}, timeout, "addon web", "web"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				revision := func(number int, web string, size int) *state.Revision {
					return &state.Revision{
						Number: number, Addons: map[string][]byte{"web/objects.yaml": []byte(web), "dns/objects.yaml": []byte("same")},
						Groups: map[string]state.Group{"nodes": {Group: cloud.Group{Min: size}}},
					}
				}
				// The change is from the revision before the last, as it is for a run that follows a failed one.
				g, start := newGoal([]*state.Revision{revision(1, "old", 0), revision(2, "new", 1), revision(3, "new", 1)}, "3/3"), time.Now()
				limit := timeout - 3*second // a moment at which the crashing addon is down
				_, blamed, err := g.await(t.Context(), limit, live.New(io.Discard), func(context.Context) (access.Reports, []cloud.GroupStatus, error) {
					reports := access.Reports{Cluster: report.Cluster{Protokubes: []report.Protokube{{
						Leader: true, Published: 3, AddonSource: "3/3", Addons: []report.Addon{{Name: "web", Healthy: true}, {Name: "dns", Healthy: true}},
						Agents: []report.Agent{{ID: "m", Report: report.Machine{LastGood: 3}}},
					}}}}
					groups, k := []cloud.GroupStatus{{Name: "nodes", Machines: []cloud.Machine{{ID: "m"}}}}, &reports.Protokubes[0]
					c.spoil(scene{time.Since(start), k, &k.Addons[0], &k.Addons[1], &groups[0], &reports.Stale})
					return reports, groups, nil
				})
				if took := time.Since(start); (took - min(c.takes, limit)).Abs() > 2*second {
					t.Errorf("it took %s, want %s", took, c.takes)
				}
				if (err == nil) != (c.says == "") || !strings.Contains(fmt.Sprint(err), c.says) || strings.Join(blamed, " ") != c.blame || errors.Is(err, ErrTimeout) != (c.takes == timeout) {
					t.Errorf("got %v about %v, want %q about %q", err, blamed, c.says, c.blame)
				}
			})
		})
	}
}

func TestAHostThatTookAnothersPlaceIsWaitedFor(t *testing.T) {
	var group state.Group
	group.Min, group.Hosts = 1, make([]spec.Host, 1)
	same := &state.Revision{Groups: map[string]state.Group{"nodes": group}}
	for age, want := range map[time.Duration]int{time.Second: 1, time.Hour: 0} {
		g := newGoal([]*state.Revision{same, same}, "")
		g.addEnrolled([]cloud.GroupStatus{{Name: "nodes", Machines: []cloud.Machine{{Launched: time.Now().Add(-age)}}}}, time.Now().Add(-time.Minute))
		if g.sizes["nodes"] != want {
			t.Errorf("with a host that is %s old, %d are waited for", age, g.sizes["nodes"])
		}
	}
}
