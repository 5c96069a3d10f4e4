package etcd

import (
	"slices"
)

// view is an etcd cluster's membership as a quorum has just confirmed it.
type view struct {
	generation int
	leader     uint64
	peers      []peer
}

// peer is one entry of the membership.
type peer struct {
	id      uint64
	name    string
	learner bool
	// healthy means that a voter served a linearizable read, or that a learner knows a leader.
	healthy bool
	address string
}

func (v *view) find(name string) *peer {
	if i := slices.IndexFunc(v.peers, func(p peer) bool { return p.name == name }); i >= 0 {
		return &v.peers[i]
	}
	return nil
}

func (v *view) names() []string {
	var names []string
	for _, p := range v.peers {
		names = append(names, p.name)
	}
	slices.Sort(names)
	return names
}

// voters counts the voters other than the one with this ID, and those of them that are healthy.
func (v *view) voters(except uint64) (all, healthy int) {
	for _, p := range v.peers {
		if !p.learner && p.id != except {
			all++
			if p.healthy {
				healthy++
			}
		}
	}
	return all, healthy
}

// canPause reports whether quorum holds while a member is stopped. An only voter may always pause: it has no other way.
func (v *view) canPause(p *peer) bool {
	others, healthy := v.voters(p.id)
	return p.learner || others == 0 || healthy > (others+1)/2
}

// canRemove reports whether the members that would remain have a quorum among themselves.
func (v *view) canRemove(p *peer) bool {
	others, healthy := v.voters(p.id)
	return healthy > others/2
}

// serving reports whether a member is a healthy voter.
func (v *view) serving(name string) bool {
	p := v.find(name)
	return p != nil && p.healthy && !p.learner
}
