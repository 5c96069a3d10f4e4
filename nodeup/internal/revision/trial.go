package revision

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/release/versions"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

const (
	// steady is how long a changed machine must stay healthy, since a service may answer and then exit.
	steady = 1500 * time.Millisecond
	// errorTimeout is given to a resource that cannot be applied, linkTimeout to a lost protokube,
	// and checkTimeout to a service that is neither healthy nor plainly crashing.
	errorTimeout = 10 * time.Second
	linkTimeout  = 30 * time.Second
	checkTimeout = 2 * time.Minute
	// applyTimeout is given to a download, package or hook that does not end.
	applyTimeout = 15 * time.Minute
	// maxCrashes lets one kill of a new nodeup pass.
	maxCrashes = 2
)

// Kind says what a fault tells about its origin.
type Kind string

// The kinds of fault.
const (
	Waiting   Kind = "waiting"   // a service is not up yet, and has shown no fault of its own
	Unhealthy Kind = "unhealthy" // a check fails, or an error may pass by itself
	Crashing  Kind = "crashing"  // a service keeps exiting
	Broken    Kind = "broken"    // a resource cannot be applied
	Slow      Kind = "slow"      // a resource is still being applied
	CutOff    Kind = "cutOff"    // protokube does not answer
	Foreign   Kind = "foreign"   // no revision can have caused it
	// Overridden is a process that runs with other settings than the revision's, although all is applied.
	Overridden Kind = "overridden"
)

// Fault is a failing check or resource. Its Resource names it.
type Fault struct {
	report.Problem
	Kind Kind
}

// Evidence is how the machine is doing on the applied revision.
type Evidence struct {
	Now    time.Time
	Faults []Fault
	// Settled is when every resource had first been applied or had failed; zero until then.
	Settled time.Time
	// Healthy is since when, after Settled, there has been no fault other than CutOff and Foreign ones.
	Healthy time.Time
	// Reached is set if protokube has answered since Settled.
	Reached bool
	// APIUp is set if the applied revision's API server answers, ready or not: it writes before it is ready.
	APIUp bool
}

// Advance returns the state that follows from the evidence.
func (s State) Advance(e Evidence) State {
	switch {
	case s.Retreat.Fault != "":
		return s.endRetreat(e)
	case !s.Trial.Open:
		return s
	}
	s.Trial.APIStarted = s.Trial.APIStarted || e.APIUp
	first := s.LastGood.Config == nil
	if !e.Healthy.IsZero() && (first || e.Now.Sub(e.Healthy) >= steady && (e.Reached || !s.mayCutOff())) {
		if s.Failure != nil && s.Failure.Revision == s.Applied.Number {
			s.Failure = nil
		}
		s.LastGood, s.Trial = s.Applied, Trial{}
		return s
	}
	if first || s.blamed() {
		return s
	}
	for _, fault := range e.Faults {
		if !s.excuses(fault) && s.outlasted(fault, e) {
			return s.blame(fault)
		}
	}
	return s
}

// excuses does not let a service that was merely starting stand for one that now crashes. An override is never
// excused: the revision is not in force while it lasts.
func (s State) excuses(fault Fault) bool {
	before, present := s.Trial.Excused[fault.Resource]
	return present && fault.Kind != Overridden && (before != Waiting || fault.Kind != Crashing)
}

// Provisional reports whether the applied revision has yet to prove itself against a last good one.
func (s State) Provisional() bool {
	return s.Trial.Open && !s.Trial.Final && s.LastGood.Config != nil
}

func (s State) blamed() bool {
	return s.Failure != nil && s.Failure.Revision == s.Applied.Number && s.Failure.Attempt == s.Trial.Attempt
}

func (s State) outlasted(fault Fault, e Evidence) bool {
	lasted := e.Now.Sub(fault.Since)
	switch {
	case fault.Kind == Broken:
		return lasted >= errorTimeout
	case fault.Kind == Slow:
		return lasted >= applyTimeout
	case fault.Kind == Foreign, e.Settled.IsZero(): // A service may not have been restarted yet.
		return false
	case fault.Kind == Crashing:
		return true
	case fault.Cause == report.EtcdNoQuorum && !s.mayCutOff():
		return false
	}
	lasted = min(lasted, e.Now.Sub(e.Settled))
	if fault.Kind == Overridden {
		return lasted >= errorTimeout
	}
	if fault.Kind == CutOff {
		return lasted >= linkTimeout && s.mayCutOff()
	}
	return lasted >= checkTimeout
}

// mayCutOff reports whether the change touches anything that lies between this machine and the control plane.
func (s State) mayCutOff() bool {
	from, to := s.LastGood.Config, s.Applied.Config
	return !reflect.DeepEqual(from.Host, to.Host) || !reflect.DeepEqual(from.Network, to.Network) ||
		s.changes(asset.Nodeup) || s.changes(asset.Protokube)
}

func (s State) changes(program string) bool {
	same := func(a, b asset.Asset) bool { return a.SHA256 == b.SHA256 }
	return !slices.EqualFunc(named(s.LastGood.Config, program), named(s.Applied.Config, program), same)
}

func named(config *nodeconfig.Config, name string) []asset.Asset {
	return slices.DeleteFunc(slices.Clone(config.Assets), func(a asset.Asset) bool { return a.Name != name })
}

func (s State) blame(fault Fault) State {
	// An API server that runs without being ready may have written in its new formats all the same.
	started := s.Trial.APIStarted || fault.Kind == Unhealthy && fault.Cause == report.APIServerFailed
	s.Failure = &report.Failure{Revision: s.Applied.Number, Attempt: s.Trial.Attempt, Problem: fault.Problem}
	switch from, to := minor(s.LastGood.Config), minor(s.Applied.Config); {
	case s.Trial.Final:
		s.Failure.Kept = "the operator asked for this very revision"
	case started && s.Applied.Config.Control != nil && from != to:
		s.Failure.Kept = fmt.Sprintf("an API server of version %s has started, and %s may not read what it wrote", to, from)
	default:
		s.Retreat = Retreat{Fault: fault.Resource, Doubted: slices.Contains([]Kind{Waiting, Unhealthy, CutOff}, fault.Kind), Excused: s.Trial.Excused}
		s.Applied, s.Trial = s.LastGood, Trial{}
	}
	return s
}

func minor(config *nodeconfig.Config) string { return versions.Series(config.KubernetesVersion) }

// endRetreat ends a rollback. If the last good revision has the same fault, the change was not its cause:
// it is tried again, with that fault excused.
func (s State) endRetreat(e Evidence) State {
	if e.Settled.IsZero() {
		return s
	}
	i := slices.IndexFunc(e.Faults, func(f Fault) bool { return f.Resource == s.Retreat.Fault })
	timeout := checkTimeout
	if i >= 0 && e.Faults[i].Kind == CutOff {
		timeout = linkTimeout
	}
	switch late := e.Now.Sub(e.Settled) >= timeout; {
	case i < 0 && (late || !e.Healthy.IsZero()), i >= 0 && e.Faults[i].Kind == Overridden:
		s.Retreat = Retreat{}
	case late && s.Retreat.Doubted:
		s.Failure, s.Retreat = nil, Retreat{}
	case late:
		s.Retreat = Retreat{}
	}
	return s
}

// AgentCrashed returns the state after nodeup has ended badly. If a new nodeup does so twice, the last good
// one comes back, also where the rest of the revision must stay.
func (s State) AgentCrashed(problem report.Problem) State {
	if !s.Trial.Open || s.LastGood.Config == nil || !s.changes(asset.Nodeup) {
		return s
	}
	if s.Trial.Crashes++; s.Trial.Crashes < maxCrashes {
		return s
	}
	if s = s.blame(Fault{problem, Crashing}); s.Failure.Kept != "" {
		config := *s.Applied.Config
		others := slices.DeleteFunc(slices.Clone(config.Assets), func(a asset.Asset) bool { return a.Name == asset.Nodeup })
		config.Assets = append(others, named(s.LastGood.Config, asset.Nodeup)...)
		s.Applied.Config = &config
	}
	return s
}
