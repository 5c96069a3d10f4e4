package diagnose

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// finding is one thing that is wrong with one thing. Its times are by this computer's clock.
type finding struct {
	report.Problem
	kind  Kind
	name  string
	group string
	// on is the machine that has it, if one does.
	on     *subject
	source string
	// unread marks a machine that has no report, and whose console was not in the sample.
	unread bool
	// hint, if set, is more exact than the cause's.
	hint string
}

// fault reports whether this is more than something that has yet to finish.
func (f finding) fault() bool { return !f.Waiting && f.Cause != report.InProgress }

// subject is a machine, with the evidence on it and what that shows.
type subject struct {
	cloud.Machine
	latest    *latestReport
	protokube *report.Protokube
	findings  []finding
	// etcd holds what its protokube says of a whole etcd cluster, which is no fault of the machine's.
	etcd []finding
}

// inherited reports whether the machine is still as kOps set it up, so that only its Node tells how it is.
func (s *subject) inherited() bool { return s.Fingerprint == cloud.Inherited && s.latest == nil }

func (s *subject) controls() bool {
	return s.Role == nodeconfig.ControlPlane || s.Role == nodeconfig.APIServer
}

func (s *subject) finding(p report.Problem, source string) finding {
	return finding{Problem: p, kind: KindMachine, name: s.ID, group: s.Group, on: s, source: source}
}

// diagnosis is one diagnosis under way.
type diagnosis struct {
	*Evidence
	subjects []*subject
	byNode   map[string]*subject
	// clock is how far most clocks are ahead of this computer's.
	clock time.Duration
	// answering is since when the API has answered some machine, and controlAnswering one that runs an API server.
	answering, controlAnswering time.Time
	// protokubeStarted is the latest start of a protokube.
	protokubeStarted time.Time
	// general holds what is not a machine's.
	general  []finding
	warnings []finding
	waits    map[string][]string
}

// Diagnose returns the root causes that the evidence shows. Up to maxUnready workers may be unhealthy
// in a valid cluster; they are then warnings.
func Diagnose(e *Evidence, maxUnready int) *Result {
	q := newDiagnosis(e)
	for _, s := range q.subjects {
		q.examine(s)
	}
	q.checkGroups()
	q.checkPods()
	q.checkEtcd()
	q.checkCAs()
	q.checkVersion()
	q.checkReach()
	q.checkAddons()
	q.checkPolicies()
	q.checkAPIServices()
	q.checkCordons()
	q.checkAutoRepair()
	r := q.summary()
	q.blameWebhooks()
	q.reduce()
	q.checkStore()
	q.tolerate(maxUnready)

	r.Failures, r.Warnings, r.Waiting = q.merge(q.all()), q.merge(q.warnings), q.waiting()
	return r
}

func newDiagnosis(e *Evidence) *diagnosis {
	q := &diagnosis{Evidence: e, byNode: map[string]*subject{}, waits: map[string][]string{}}
	reports, offsets := e.latestReports(), []time.Duration{0}
	for _, m := range e.machines(reports) {
		s := &subject{Machine: m, latest: reports[m.ID]}
		if i := slices.IndexFunc(e.Reports.Protokubes, func(k report.Protokube) bool { return k.Machine == m.ID }); i >= 0 {
			s.protokube = &e.Reports.Protokubes[i]
		}
		if s.latest.current() {
			offsets = append(offsets, s.latest.offset)
		}
		q.subjects, q.byNode[m.Node] = append(q.subjects, s), s
	}
	slices.SortFunc(q.subjects, func(a, b *subject) int { return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.ID, b.ID)) })
	// The right time is the median. Of two middle ones, it is the nearer to this computer's.
	slices.Sort(offsets)
	if q.clock = offsets[len(offsets)/2]; q.clock > 0 {
		q.clock = offsets[(len(offsets)-1)/2]
	}
	q.answering, q.controlAnswering = q.answeringSince(func(*subject) bool { return true }), q.answeringSince((*subject).controls)
	for _, k := range e.Reports.Protokubes {
		if _, offset := e.protokubeTime(&k); !k.Started.IsZero() {
			q.protokubeStarted = latest(q.protokubeStarted, k.Started.Add(-offset))
		}
	}
	return q
}

func (q *diagnosis) add(kind Kind, name string, p report.Problem) *finding {
	q.general = append(q.general, finding{Problem: p, kind: kind, name: name})
	return &q.general[len(q.general)-1]
}

// all returns the findings so far, without the warnings.
func (q *diagnosis) all() []finding {
	all := slices.Clone(q.general)
	for _, s := range q.subjects {
		all = append(all, s.findings...)
	}
	return all
}

// any reports whether some finding so far meets a condition.
func (q *diagnosis) any(met func(finding) bool) bool {
	return slices.ContainsFunc(q.general, met) ||
		slices.ContainsFunc(q.subjects, func(s *subject) bool { return slices.ContainsFunc(s.findings, met) })
}

// ofControlPlane reports whether a finding is about the control plane's machines, groups or etcd.
func (q *diagnosis) ofControlPlane(f finding) bool {
	if f.on != nil {
		return f.on.controls()
	}
	return f.kind == KindEtcd || f.kind == KindGroup && q.Revision.Groups[f.group].Role == nodeconfig.ControlPlane
}

// summary describes the groups, nodes and machines, each for itself.
func (q *diagnosis) summary() *Result {
	r := &Result{Cluster: q.Revision.Cluster.Metadata.Name, Time: q.Now, Groups: []GroupHealth{}, Nodes: []NodeStatus{}}
	present, ready := map[string]int{}, map[string]int{}
	for _, s := range q.subjects {
		m := Machine{Machine: s.Machine, Current: s.latest.current(), Cordoned: q.Nodes[s.Node].Cordoned}
		if s.latest != nil {
			m.Report = s.latest.Report
		}
		if present[s.Group]++; len(s.findings) == 0 {
			ready[s.Group]++
		} else {
			first := q.settle(s.findings[0]).Problem
			first.Cause, first.Message = report.Cause(clean(string(first.Cause))), clean(first.Message)
			m.Problem = &first
		}
		r.Machines = append(r.Machines, m)
		if node, ok := q.Nodes[s.Node]; ok {
			role := strings.ToLower(string(s.Role))
			if s.Role == nodeconfig.ControlPlane {
				role = "control-plane"
			}
			r.Nodes = append(r.Nodes, NodeStatus{s.Node, s.Zone, role, node.Hostname, node.Status})
		}
	}
	for _, g := range q.Groups {
		r.Groups = append(r.Groups, GroupHealth{g.Name, g.Role, g.Desired, present[g.Name], ready[g.Name]})
	}
	slices.SortFunc(r.Groups, func(a, b GroupHealth) int { return cmp.Compare(a.Name, b.Name) })
	return r
}
