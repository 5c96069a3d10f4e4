package staticpod

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestAHandoversNextMove(t *testing.T) {
	old := server{declared: true, state: ready, age: time.Hour}
	fresh := func(state runState, age time.Duration) server {
		return server{declared: true, wanted: true, state: state, age: age}
	}
	for name, c := range map[string]struct {
		sight
		want move
	}{
		"a server that serves gets a standby":      {sight{own: old}, startStandby},
		"one that is down has nothing to lose":     {sight{own: server{declared: true, state: exited}}, restart},
		"nor has one from before a restore":        {sight{own: old, standby: fresh(ready, 0), restored: true}, restart},
		"no memory for two":                        {sight{own: old, noMemory: true}, restart},
		"the standby's own memory is no obstacle":  {sight{own: old, standby: fresh(starting, 0), noMemory: true}, await},
		"a standby of older settings is not used":  {sight{own: old, standby: old}, startStandby},
		"unless clients are on it":                 {sight{own: server{declared: true, state: exited}, standby: old, detour: true}, replace},
		"bad settings leave the old server":        {sight{own: old, standby: fresh(exited, 0), provisional: true}, yield},
		"unless they are to stay":                  {sight{own: old, standby: fresh(exited, 0)}, restart},
		"a port in use is not the settings' fault": {sight{own: old, standby: fresh(crowdedOut, 0), provisional: true}, restart},
		"a dead kubelet holds up no rollback":      {sight{own: old, standby: fresh(notStarted, kubeletWait), provisional: true}, yield},
		"a standby that is never admitted":         {sight{own: old, standby: fresh(notStarted, startup), provisional: true}, restart},
		"a slow standby keeps its clients":         {sight{own: fresh(starting, 0), standby: fresh(starting, time.Hour), detour: true}, await},
		"as it does if the new server crashes":     {sight{own: fresh(exited, 0), standby: fresh(ready, 0), detour: true}, yield},
		"a dead one does not":                      {sight{own: fresh(starting, 0), standby: fresh(exited, 0), detour: true}, closeDetour},
		"what a reboot has left":                   {sight{own: fresh(starting, 0), standby: fresh(starting, 0)}, stopStandby},
	} {
		if got := c.next(); got != c.want {
			t.Errorf("%s: move %d, want %d", name, got, c.want)
		}
	}
}

// Servers take random times to start, and the wanted settings change at random moments.
func TestNewConnectionsAlwaysFindAReadyServer(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		s, changes, done := sight{own: server{declared: true, state: ready}, provisional: seed%2 == 0}, random.IntN(3), false
		for step := 0; step < 1000 && !done; step++ {
			if changes > 0 && random.IntN(8) == 0 {
				s.own.wanted, s.standby.wanted, changes = false, false, changes-1
			}
			for _, v := range []*server{&s.own, &s.standby} {
				if v.declared && v.state < ready && random.IntN(3) == 0 {
					v.state++
				}
			}
			switch s.next() {
			case startStandby:
				s.standby = server{declared: true, wanted: true}
			case replace:
				s.detour, s.own = true, server{declared: true, wanted: true}
			case closeDetour:
				s.detour = false
			case stopStandby:
				s.standby = server{}
			case finished:
				done = true
			case restart, yield:
				t.Fatalf("seed %d: it gives up at %+v", seed, s)
			case await:
			}
			if s.detour && s.standby.state != ready || !s.detour && s.own.state != ready {
				t.Fatalf("seed %d: nothing answers at %+v", seed, s)
			}
		}
		if !done || s.detour || s.standby.declared {
			t.Fatalf("seed %d: it ends at %+v", seed, s)
		}
	}
}
