package daemon

import (
	"slices"
	"time"

	"github.com/keelson/keelson/internal/protocol/report"
)

// status must not be called before the mirror has a snapshot.
func (d *Daemon) status() report.Protokube {
	snapshot, etcd := d.mirror.Snapshot(), d.etcd.Status()
	r := report.Protokube{
		Version: report.Version, Machine: d.opts.Self.ID, Group: d.opts.Self.Group, Time: time.Now(), Started: d.started,
		Leader: d.election.Leads(), Published: snapshot.Assignments.Published, Holds: d.mirror.Holdings(),
		Agents: d.server.Agents(), Etcd: etcd.Etcd,
		Problems:     slices.Concat(d.problems.List(), etcd.Problems),
		Certificates: slices.Concat(d.server.Certificates(), d.api.Certificates(), etcd.Certificates),
	}
	r.Refusals, _ = d.server.Refusals()
	if etcd.Trust == snapshot.Trust.Digest {
		r.Trust = etcd.Trust
	}
	if r.Leader {
		r.AutoRepair = d.repairs.Notes()
		r.AddonSource = d.addons.Label() // first, so that no status is older than it
		for _, a := range d.addons.Status() {
			r.Addons = append(r.Addons, report.Addon{
				Name: a.Name, Wanted: a.Wanted, Applied: a.Applied, Healthy: a.Healthy,
				Failed: a.Failed, Refused: a.Refused, Lacking: a.Lacking, Reason: a.Reason, Pause: a.Pause,
			})
		}
	}
	return r
}

// Summary says in one line how protokube is; nodeup reads a problem from it with report.ParseLine.
// It waits for the locks that serving needs, so it hangs if serving does.
func (d *Daemon) Summary() string {
	problems := d.problems.List()
	if d.mirror.Snapshot() != nil {
		problems = d.status().Problems
	} else if len(problems) == 0 {
		return "reading the store"
	}
	if len(problems) == 0 {
		return "serving"
	}
	return problems[0].Line()
}
