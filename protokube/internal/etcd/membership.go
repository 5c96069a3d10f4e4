package etcd

import (
	"fmt"
	"slices"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
)

// observed is all that decides one member's next step.
type observed struct {
	name, volume string
	// wanted lists the members in the published revision. While it is nil, nobody is added or removed.
	wanted []string

	disk record
	// hasLog says that etcd's log is in the disk's data directory.
	hasLog bool

	// running is also true between the attempts of a unit that keeps failing.
	running bool
	// outdated says that the unit runs with other settings, CAs or another program than are wanted.
	outdated bool
	// upgrade is the newer version of etcd that a restart would bring, if any.
	upgrade string
	// down says that the member has been useless for so long that a restart costs nothing.
	down bool
	// startFailed says that the last step was a start, and failed.
	startFailed bool

	// storeErr is set while the permit is unknown.
	storeErr error
	permit   *state.EtcdPermit
	// asking is set while the store's first answer is worth waiting for.
	asking bool
	// aborted lists the generations that were called off.
	aborted []int
	// backedUp is the generation of the newest backup.
	backedUp int
	// covered is the change for which a backup has just been taken.
	covered string

	// shared says that etcd-manager runs other members, or may get this one back.
	shared bool
	// view is nil without a quorum.
	view *view
}

type action int

const (
	rest        action = iota
	keepWaiting        // for what the step says
	found              // spend the permit and prepare the data directory
	start              // the unit
	restart            // the unit, in turn with the other members
	stop               // the unit
	retire             // stop the unit and set the data aside
	goBack             // to the data from before a restore that was aborted
	backUp             // before a change
	remove             // a peer
	add                // this member, as a learner
	promote            // this member
	moveLeader         // to a peer
)

// step is one thing to do. After it everything is looked at again.
type step struct {
	action action
	peer   peer
	// says is the step in words; for backUp it is the change that the backup is for.
	says string
	// cause is set for a wait that is a fault if it lasts.
	cause report.Cause
	// nudge is set for a wait that an entry in etcd's log may end.
	nudge bool
}

func waiting(cause report.Cause, format string, args ...any) step {
	return step{action: keepWaiting, cause: cause, says: fmt.Sprintf(format, args...)}
}

// next is decide, held to what etcd-manager can live with while the cluster is shared.
func next(s observed) step {
	todo := decide(s)
	if s.shared && (slices.Contains([]action{found, retire, goBack, remove, add, promote}, todo.action) || s.upgrade != "" && todo.action == restart) {
		return waiting(report.VolumeUnusable, "not %s while kOps can have the cluster back; `keelson adopt cluster --abort --yes` does that", todo.says)
	}
	return todo
}

// decide is the whole policy of membership. A member adds, promotes and replaces only itself, since only it can see
// its disk; etcd admits one learner at a time. Only the member that leads removes others.
func decide(s observed) step {
	if s.view != nil && s.view.generation < s.disk.Generation {
		s.view = nil // those members have yet to hear of a restore
	}
	switch {
	case s.disk.Before != nil && slices.Contains(s.aborted, s.disk.Generation) && s.view == nil && s.backedUp < s.disk.Generation:
		return step{action: goBack, says: "going back to the data from before the aborted restore"}
	case s.mayFound() && s.hasLog && !s.running && !s.startFailed && s.replacedBy() == 0:
		return step{action: start, says: "starting etcd"} // the restore may never be ready
	case s.mayFound() && s.permit.Survivor() != "":
		return step{action: found, says: fmt.Sprintf("recovering as generation %d", s.permit.Generation)}
	case s.mayFound() && s.permit.Restore != nil:
		return step{action: found, says: fmt.Sprintf("restoring as generation %d", s.permit.Generation)}
	case s.mayFound():
		return step{action: found, says: "forming the cluster"}
	case s.disk.Data == "":
		return s.withoutData()
	case s.disk.Started && !s.hasLog:
		return step{action: retire, says: "giving up a data directory that has lost its log"}
	case s.replacedBy() != 0:
		return s.withReplacedData()
	case !s.running && s.asking:
		return waiting("", "asking the store whether this data is still current")
	case !s.running:
		return step{action: start, says: "starting etcd"}
	case s.outdated && s.down && s.upgrade == "":
		return step{action: restart, says: "restarting etcd, which is down, with new settings"}
	case s.view == nil:
		return waiting(report.EtcdNoQuorum, "waiting for a quorum")
	}
	return s.withQuorum()
}

// mayFound holds at most once for a disk and a generation. A backup proves that the generation has formed already,
// and so voids a permit that came back from an older copy of the store. A recovery never replaces a quorum.
func (s observed) mayFound() bool {
	return s.storeErr == nil && s.permit.Open(s.name, s.volume, s.disk.Disk) &&
		s.permit.Generation > max(s.disk.Generation, s.backedUp) &&
		(s.permit.Survivor() == "" || s.view == nil || s.permit.Formed())
}

// replacedBy returns the later generation that is known to have formed, or zero.
func (s observed) replacedBy() int {
	latest := s.backedUp
	if s.permit.Formed() {
		latest = max(latest, s.permit.Generation)
	}
	if latest <= s.disk.Generation {
		return 0
	}
	return latest
}

// withReplacedData keeps an earlier generation from serving. After a recovery the members that return are a
// majority of it, and would acknowledge writes that the cluster never sees.
func (s observed) withReplacedData() step {
	switch {
	case s.view != nil && s.view.generation > s.disk.Generation:
		return step{action: retire, says: "setting aside data from before a restore"}
	case s.running:
		return step{action: stop, says: fmt.Sprintf("stopping etcd, because generation %d has replaced its data", s.replacedBy())}
	}
	return waiting(report.EtcdNoQuorum, "generation %d has replaced this member's data, and has no quorum to join", s.replacedBy())
}

func (s observed) withoutData() step {
	switch {
	case s.running:
		return step{action: retire, says: "stopping etcd, which has no data"}
	case s.wanted != nil && !slices.Contains(s.wanted, s.name):
		return step{}
	case s.storeErr != nil:
		return waiting(report.StoreUnreadable, "the volume has no data, and the store cannot be read: %v", s.storeErr)
	case s.view == nil && s.permit == nil && s.backedUp == 0 && s.disk.Generation == 0:
		return waiting(report.EtcdNotFormed, "the volume has no data, no member has a quorum, and the store holds no permit to form a cluster")
	case s.view == nil:
		return waiting(report.EtcdNoQuorum, "the volume has no data, and there is no quorum to join")
	case s.permit != nil && s.view.generation < s.permit.Generation && (s.permit.Survivor() == "" || s.permit.Formed()):
		return waiting("", "waiting for the other members to restore generation %d", s.permit.Generation)
	case s.wanted == nil:
		return waiting("", "waiting for a published revision that names this etcd cluster")
	}
	// A member that has forgotten its votes must never come back under the same ID.
	switch old := s.view.find(s.name); {
	case old == nil:
		return s.afterBackup("adding member "+s.name, step{action: add, says: "joining as a learner"})
	case old.healthy:
		return waiting(report.VolumeUnusable, "the volume has no data, but a member of this name is running at %s", old.address)
	default:
		return s.afterBackup("adding member "+s.name, step{action: remove, peer: *old, says: "removing this member's former self"})
	}
}

func (s observed) withQuorum() step {
	self := s.view.find(s.name)
	switch {
	case s.view.generation > s.disk.Generation:
		return step{action: retire, says: "setting aside data from before a restore"}
	case self == nil || s.disk.ID != 0 && s.disk.ID != self.id:
		return step{action: retire, says: "setting aside the data of a member that was removed"}
	case self.learner && !s.hasLog && !slices.Equal(s.disk.Peers, s.view.names()):
		return step{action: retire, says: "joining again, because the membership changed before the first start"}
	case !self.healthy:
		return step{action: keepWaiting, nudge: true, cause: report.EtcdMemberDown, says: "waiting for this member to become healthy"}
	case self.learner && slices.Contains(s.wanted, s.name):
		return step{action: promote, peer: *self, says: "catching up as a learner"}
	}
	pending := s.shrink(self)
	switch {
	case pending.action != rest && pending.action != keepWaiting, !s.outdated:
		return pending
	case !s.view.canPause(self):
		return waiting("", "waiting to restart until the other members can keep a quorum")
	case s.upgrade != "":
		return s.afterBackup("upgrading to "+s.upgrade, step{action: restart, says: "restarting etcd as version " + s.upgrade})
	}
	return step{action: restart, says: "restarting etcd with new settings or CAs"}
}

// shrink removes the members that are not wanted: learners and dead ones first, and a live one only
// when every wanted member serves.
func (s observed) shrink(self *peer) step {
	var unwanted []peer
	for _, p := range s.view.peers {
		if s.wanted != nil && !slices.Contains(s.wanted, p.name) {
			unwanted = append(unwanted, p)
		}
	}
	switch {
	case len(unwanted) == 0:
		return step{}
	case s.view.leader != self.id:
		return waiting("", "waiting for member %s to be removed", unwanted[0].name)
	}
	removal := func(p peer) step {
		return s.afterBackup("removing member "+p.name, step{action: remove, peer: p, says: "removing member " + p.name})
	}
	for _, p := range unwanted {
		if p.learner || !p.healthy && s.view.canRemove(&p) {
			return removal(p)
		}
	}
	for _, name := range s.wanted {
		if !s.view.serving(name) {
			return waiting("", "waiting for member %s to serve before member %s is removed", name, unwanted[0].name)
		}
	}
	if !slices.Contains(s.wanted, s.name) {
		return step{action: moveLeader, peer: *s.view.find(s.wanted[0]), says: "handing leadership to member " + s.wanted[0]}
	}
	return removal(unwanted[0])
}

func (s observed) afterBackup(change string, then step) step {
	if s.covered == change {
		return then
	}
	return step{action: backUp, says: change}
}
