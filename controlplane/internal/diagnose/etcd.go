package diagnose

import (
	"slices"
	"strings"

	"github.com/keelson/keelson/controlplane/internal/etcd"
	"github.com/keelson/keelson/internal/report"
	"github.com/keelson/keelson/internal/state"
)

var (
	ofWholeEtcd = []report.Cause{report.EtcdNotFormed, report.EtcdNoQuorum, report.EtcdMemberDown, report.EtcdAlarm, report.BackupStale}
	// neverStarted lists the causes that keep a member from getting as far as its data.
	neverStarted = []report.Cause{
		report.GroupMissing, report.LaunchRefused, report.BootFailed, report.UserDataFailed, report.AssetMissing,
		report.AssetDigestMismatch, report.VolumeNotAttached, report.VolumeUnusable,
	}
	stopsMember = append([]report.Cause{report.MachineStopped, report.DiskFull, report.InProgress}, neverStarted...)
)

func (q *inquiry) checkEtcd() {
	fresh := report.Cluster{Keepers: slices.DeleteFunc(slices.Clone(q.Reports.Keepers), func(k report.Keeper) bool {
		age, _ := q.keeperTime(&k)
		return age >= storedFor
	})}
	for _, want := range q.Revision.Etcd {
		q.checkEtcdCluster(want, fresh)
	}
}

// checkEtcdCluster keeps what the protokubes say of it, unless the members' machines explain that,
// and finds what none of them has called a problem yet.
func (q *inquiry) checkEtcdCluster(want state.EtcdCluster, fresh report.Cluster) {
	status := etcd.Summarize(fresh, want)
	var down []string
	explained, diskless := true, false
	for _, m := range status.Members {
		if m.Healthy && !m.Learner {
			continue
		}
		has := func(causes []report.Cause) bool {
			return q.any(func(f finding) bool { return f.group == want.Members[m.Name] && slices.Contains(causes, f.Cause) })
		}
		down, explained, diskless = append(down, m.Name), explained && has(stopsMember), diskless || has(neverStarted)
	}
	explained = explained && len(down) > 0
	said := false
	for _, s := range q.subjects {
		for _, f := range s.etcd {
			// A lost quorum is shown even beside the machines that were lost, since it is the greater danger.
			follows := f.Cause == report.EtcdMemberDown && explained || (f.Cause == report.EtcdNotFormed || f.Cause == report.EtcdNoQuorum) && diskless
			if f.name == want.Name && !follows {
				q.general, said = append(q.general, f), true
			}
		}
	}
	if !said && !explained && len(fresh.Keepers) > 0 && !status.Whole() {
		message := "waiting for a quorum"
		if status.Quorum {
			message = "waiting for member " + strings.Join(down, " and ")
		}
		q.add(KindEtcd, want.Name, report.Problem{Cause: report.InProgress, Message: message})
	}
}
