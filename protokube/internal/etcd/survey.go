package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
)

var errNoQuorum = errors.New("etcd has no quorum")

// probe is what the holder of one volume answered.
type probe struct {
	volume cloud.Volume
	status *pb.StatusResponse
	// members is set only if it was read through a quorum.
	members []*pb.Member
	err     error
}

// survey is what all of an etcd cluster's volumes answered.
type survey struct {
	probes []probe
	view   *view
}

func (m *member) survey(ctx context.Context) survey {
	var s survey
	for _, v := range m.manager.volumes() {
		if v.Etcd == m.cluster {
			s.probes = append(s.probes, probe{volume: v})
		}
	}
	var wg sync.WaitGroup
	for i := range s.probes {
		wg.Go(func() { m.probe(ctx, &s.probes[i]) })
	}
	wg.Wait()
	// Several may have a quorum while a restore is under way. The latest generation counts.
	for _, p := range s.probes {
		if v := s.viewFrom(p, m.naming()); v != nil && (s.view == nil || v.generation > s.view.generation) {
			s.view = v
		}
	}
	return s
}

func (m *member) probe(ctx context.Context, p *probe) {
	if p.volume.HolderAddress == "" {
		p.err = fmt.Errorf("no machine holds volume %s", p.volume.ID)
		return
	}
	timeout := probeTimeout
	if p.volume.Holder == m.manager.opts.Self.ID {
		timeout = ownProbeTimeout
	}
	p.err = m.call(ctx, p.volume.HolderAddress, timeout, func(ctx context.Context, c *client) (err error) {
		if p.status, err = c.Status(ctx, &pb.StatusRequest{}); err != nil {
			return err
		}
		if p.status.Leader == 0 {
			return errors.New("it has no leader")
		}
		if p.status.IsLearner {
			return nil
		}
		list, err := c.MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
		p.members = list.GetMembers()
		return err
	})
}

func (s survey) viewFrom(source probe, names naming) *view {
	if source.members == nil {
		return nil
	}
	v := &view{leader: source.status.Leader}
	for _, m := range source.members {
		name, generation := names.parsePeerURL(strings.Join(m.PeerURLs, ","))
		v.generation = max(v.generation, generation)
		entry := peer{id: m.ID, name: name, learner: m.IsLearner}
		if p := s.answer(m.ID); p != nil {
			entry.healthy, entry.address = p.err == nil, p.volume.HolderAddress
		}
		v.peers = append(v.peers, entry)
	}
	return v
}

// answer returns the probe that the member with this ID answered, if it did.
func (s survey) answer(id uint64) *probe {
	i := slices.IndexFunc(s.probes, func(p probe) bool { return p.status != nil && p.status.Header.MemberId == id })
	if i < 0 {
		return nil
	}
	return &s.probes[i]
}

// voter returns a healthy voter other than the one with this ID: the leader if it can be.
func (s survey) voter(except uint64) (peer, error) {
	var found *peer
	if s.view != nil {
		for i, p := range s.view.peers {
			if p.healthy && !p.learner && p.id != except && (found == nil || p.id == s.view.leader) {
				found = &s.view.peers[i]
			}
		}
	}
	if found == nil {
		return peer{}, errNoQuorum
	}
	return *found, nil
}

// describe lists the members for a report: those of the view, or without one, the volumes.
func (s survey) describe() (members []report.EtcdMember, alarms []string) {
	var peers []peer
	if s.view != nil {
		peers = s.view.peers
	} else {
		for _, p := range s.probes {
			peers = append(peers, peer{name: p.volume.Member})
		}
	}
	for _, entry := range peers {
		out := report.EtcdMember{Name: entry.name, Healthy: entry.healthy, Learner: entry.learner, Error: "it has no volume"}
		if i := slices.IndexFunc(s.probes, func(p probe) bool { return p.volume.Member == entry.name }); i >= 0 {
			p := s.probes[i]
			out.Machine, out.Volume, out.Error = p.volume.Holder, p.volume.ID, ""
			out.Leader = s.view != nil && entry.id == s.view.leader
			out.Version, out.Revision, out.Size = p.status.GetVersion(), p.status.GetHeader().GetRevision(), p.status.GetDbSize()
			if p.err != nil {
				out.Error = words(p.err)
			} else if !entry.healthy {
				out.Error = "it is not part of a quorum"
			}
			alarms = append(alarms, alarmsOf(p.status)...)
		}
		members = append(members, out)
	}
	slices.SortFunc(members, func(a, b report.EtcdMember) int { return strings.Compare(a.Name, b.Name) })
	slices.Sort(alarms)
	return members, slices.Compact(alarms)
}

// alarmsOf reads the alarms from a status, which costs no write as a call for them does.
func alarmsOf(status *pb.StatusResponse) []string {
	var alarms []string
	for _, text := range status.GetErrors() {
		for _, kind := range []pb.AlarmType{pb.AlarmType_NOSPACE, pb.AlarmType_CORRUPT} {
			if strings.Contains(text, kind.String()) {
				alarms = append(alarms, kind.String())
			}
		}
	}
	return alarms
}
