package infra

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/engine"
)

// holding is something of the cluster's, with what orders its removal.
type holding struct {
	cloud.Owned
	kind, uses, cloudID string
	// claim is set if it is inherited.
	claim *cloud.Claim
}

// inventory gathers holdings from listings that run side by side.
type inventory struct {
	*cluster
	lists []func(context.Context) error

	mu       sync.Mutex
	holdings []holding
}

// gather lists a kind. claim says whether a thing that Keelson did not make is the cluster's; it leaves the rest of its record
// to be filled in. Without it, gather lists what Keelson made.
func gather[W, T any](inv *inventory, k *kind[W, T], claim func(found[T]) (cloud.Owned, bool)) {
	inv.lists = append(inv.lists, func(ctx context.Context) error {
		byKey, err := made(ctx, inv.cluster, k)
		if err != nil {
			return err
		}
		listed, err := listed(ctx, inv.cluster, k)
		inv.mu.Lock()
		defer inv.mu.Unlock()
		for _, f := range listed {
			o, ours := cloud.Owned{}, false
			if claim != nil && !inv.made(f.tags) {
				o, ours = claim(f)
				o.ID, o.Indirect = k.idOf(cmp.Or(f.name, f.id)), true
			} else if claim == nil && inv.made(f.tags) {
				o, ours = cloud.Owned{ID: k.idOf(f.tags[tagKey]), Proof: cmp.Or(f.proof, f.id+" has the tag "+names.TagUID+"="+inv.ref.UID)}, true
				if byKey[f.tags[tagKey]][0].id != f.id {
					o.ID, o.Indirect = o.ID+engine.ID("#"+f.id), k.precious
				}
			}
			if ours {
				var window resource.RetryWindow
				o.Remove = func(ctx context.Context) error { return classify(k.remove(ctx, f), &window, nil) }
				inv.holdings = append(inv.holdings, holding{o, k.name, k.uses, f.id, f.claim})
			}
		}
		return err
	})
}

func (k *kind[W, T]) gatherMade(inv *inventory) { gather(inv, k, nil) }

// gatherMade lists all that Keelson itself made.
func (inv *inventory) gatherMade(kinds *kinds) {
	for _, k := range kinds.all {
		k.gatherMade(inv)
	}
}

// ordered returns the holdings, each with those that must outlast it.
func ordered(holdings []holding) []cloud.Owned {
	slices.SortFunc(holdings, func(a, b holding) int { return cmp.Compare(a.ID, b.ID) })
	byKind := map[string][]engine.ID{}
	for _, h := range holdings {
		byKind[h.kind] = append(byKind[h.kind], h.ID)
	}
	return each(holdings, func(h holding) cloud.Owned {
		for kind := range strings.FieldsSeq(h.uses) {
			h.Uses = append(h.Uses, byKind[kind]...)
		}
		return h.Owned
	})
}

// Owned implements cloud.Infra.
func (c *cluster) Owned(ctx context.Context) ([]cloud.Owned, error) {
	inv, k := &inventory{cluster: c}, c.newKinds()
	vpc, err := c.ownNetwork(ctx, k)
	if err != nil {
		return nil, brief(err)
	}
	inv.gatherMade(k)
	inv.gatherIndirect(k, vpc)
	inv.gatherLeftovers()
	if err := together(ctx, inv.lists...); err != nil {
		return nil, err
	}
	return ordered(inv.holdings), nil
}

// unwanted follows a run of Resources, and lists again only the kinds that the run changed.
func (c *cluster) unwanted(ctx context.Context, wanted map[engine.ID]bool) ([]cloud.Owned, error) {
	inv := &inventory{cluster: c}
	inv.gatherMade(c.built.Load().kinds)
	if c.ref.Inherited.Stage == cloud.Clearing {
		inv.gatherLeftovers()
	}
	if err := together(ctx, inv.lists...); err != nil {
		return nil, err
	}
	holdings := slices.DeleteFunc(inv.holdings, func(h holding) bool { return c.stays(h, wanted[h.ID]) })
	if !slices.ContainsFunc(holdings, func(h holding) bool { return h.kind == "subnet" || h.kind == "instance-profile" }) {
		return ordered(holdings), nil
	}
	instances, err := c.describeInstances(ctx, c.mine())
	if err != nil {
		return nil, brief(err)
	}
	// What a machine that stays was launched with must stay too, and so must all that this rests on.
	held := map[string]bool{}
	for _, i := range instances {
		for _, h := range holdings {
			if wanted[engine.ID("group/"+i.tags[names.TagGroup])] && !held[h.kind] &&
				(h.cloudID == val(i.item.SubnetId) || h.kind == "instance-profile" && h.cloudID == path.Base(val(val(i.item.IamInstanceProfile).Arn))) {
				fmt.Fprintf(c.ref.Progress, "%s stays until a rolling update has replaced the machines that use it.\n", h.ID)
				for kind := range strings.FieldsSeq(restsOn[h.kind]) {
					held[kind] = true
				}
			}
		}
	}
	return ordered(slices.DeleteFunc(holdings, func(h holding) bool { return held[h.kind] })), nil
}

var restsOn = map[string]string{
	"subnet":           "subnet route-table nat-gateway address egress-only-gateway vpc-range",
	"instance-profile": "instance-profile role",
}
