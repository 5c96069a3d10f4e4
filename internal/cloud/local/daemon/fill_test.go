package daemon

import (
	"crypto/ed25519"
	"errors"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/local/api"
)

func newState(t testing.TB, cidr string, desired int) *api.State {
	return &api.State{
		Settings: api.Settings{UID: "uid", CIDR: netip.MustParsePrefix(cidr)},
		Groups:   map[string]*api.Group{"nodes": {Template: api.Template{Name: "nodes", Root: t.TempDir(), Zones: []string{"a", "b"}}, Desired: desired}},
		Machines: map[string]*api.Machine{},
	}
}

func TestReplacementsKeepAddressesDistinctAndZonesEven(t *testing.T) {
	state, random := newState(t, "10.0.0.0/28", 6), rand.New(rand.NewPCG(1, 2))
	fillGroups(state, time.Now())
	for range 200 {
		gone := state.Machines[state.AllMachines()[random.IntN(6)].ID]
		gone.State = cloud.Terminating
		fillGroups(state, time.Now())
		delete(state.Machines, gone.ID)
		addresses, zones := map[string]bool{gone.Address: true, "10.0.0.0": true, "10.0.0.15": true}, map[string]int{}
		for _, m := range state.Machines {
			if addresses[m.Address] || !state.Settings.CIDR.Contains(netip.MustParseAddr(m.Address)) {
				t.Fatalf("%s cannot be used, in %+v after %s", m.Address, state.AllMachines(), gone.Address)
			}
			addresses[m.Address] = true
			zones[m.Zone]++
		}
		if zones["a"] != 3 || zones["b"] != 3 {
			t.Fatalf("zones: %v", zones)
		}
	}
}

func TestLimitsAreLaunchErrors(t *testing.T) {
	for want, tc := range map[string]struct {
		cidr     string
		machines int
	}{"no address is free": {"10.0.0.0/28", 13}, "at most 100 machines": {"10.0.0.0/16", api.MaxMachines}} {
		state, began := newState(t, tc.cidr, 1<<30), time.Now()
		fillGroups(state, began)
		fillGroups(state, began.Add(time.Minute))
		if group := state.Groups["nodes"]; len(state.Machines) != tc.machines || !strings.Contains(group.LaunchError, want) || !group.LaunchErrorSince.Equal(began) {
			t.Errorf("%d machines and %+v; want %d and %q", len(state.Machines), group, tc.machines, want)
		}
	}
}

func TestProofsThatAreRefused(t *testing.T) {
	state, now := newState(t, "10.0.0.0/24", 2), time.Now()
	fillGroups(state, now)
	m, other := state.AllMachines()[0], state.AllMachines()[1]
	_, key, _ := ed25519.GenerateKey(nil)
	_, foreignKey, _ := ed25519.GenerateKey(nil)
	proof := func(key ed25519.PrivateKey, state *api.State, issued time.Time) []byte {
		proof, _ := prove(key, state, m, "challenge", issued)
		return proof
	}
	if got, err := verify(key, state, api.Claim{Proof: proof(key, state, now), Challenge: "challenge"}, now); err != nil || got.ID != m.ID {
		t.Fatalf("a good proof: %+v, %v", got, err)
	}
	for name, tc := range map[string]struct {
		proof  []byte
		reason string
	}{
		"old":      {proof(key, state, now.Add(-time.Hour)), "expired"},
		"foreign":  {proof(foreignKey, &api.State{}, now), "another cluster"},
		"unsigned": {proof(foreignKey, state, now), "signature"},
		"edited":   {[]byte(strings.Replace(string(proof(key, state, now)), m.ID, other.ID, 1)), "signature"},
		"noise":    {[]byte(strings.Repeat("x", 200)), "not a proof"},
	} {
		if _, err := verify(key, state, api.Claim{Proof: tc.proof, Challenge: "challenge"}, now); !errors.Is(err, cloud.ErrRefused) || !strings.Contains(err.Error(), tc.reason) {
			t.Errorf("%s: %v; want a refusal that says %q", name, err, tc.reason)
		}
	}
}
