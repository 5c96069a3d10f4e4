package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

const (
	// bootTime is how long a new machine may take to say its first word.
	bootTime = 4 * time.Minute
	// One whose console has moved on within consoleQuiet is slow and not stuck, and has until slowBootTime.
	consoleQuiet, slowBootTime = 2 * time.Minute, 20 * time.Minute
	// reconnectTime is how long an agent may take to come back, as all do when protokube restarts.
	reconnectTime = 5 * time.Second
	maxSkew       = report.MaxSkew
	// recently is how long a refusal or a repair is worth a mention.
	recently = 10 * time.Minute

	fromConsole = "its console"
)

// examine finds what is wrong with one machine, from the freshest evidence that there is on it.
func (q *diagnosis) examine(s *subject) {
	switch {
	case s.State == cloud.Stopped:
		s.note(report.Problem{Cause: report.MachineStopped, Message: "the cloud says that it is stopped"}, "")
		return
	case s.State == cloud.Pending && s.Host != "":
		s.note(report.Problem{Cause: report.EnrolmentUnfinished, Message: "the enrolment of " + s.Host + " was not finished", Since: s.Launched}, "")
		return
	case s.State != cloud.Running:
		s.note(report.Problem{Cause: report.InProgress, Message: "the cloud is starting it"}, "")
		return
	case s.Role == nodeconfig.Bastion:
		return
	case s.inherited():
		q.checkNode(s)
		return
	// The console is newer than even a recent copy in the store.
	case s.latest.current() && !q.Consoles[s.ID].State.Cause.Has(report.StopsReports):
		q.readReport(s)
	default:
		q.explainSilence(s)
	}
	if k := s.protokube; k != nil {
		if age, offset := q.protokubeTime(k); age == 0 || age < storedFor && q.Now.Add(-age).After(s.PoweredOn()) {
			s.noteAll(k.Problems, offset, stored(age))
			q.checkCertificates(s, k.Certificates)
		}
	}
	s.findings = slices.DeleteFunc(s.findings, func(f finding) bool {
		name, ok := strings.CutPrefix(f.Resource, "etcd/")
		if ok = ok && f.Cause.Has(report.ClusterWide); ok {
			f.kind, f.name, f.group = KindEtcd, name, ""
			s.etcd = append(s.etcd, f)
		}
		return ok
	})
	q.checkCutOff(s)
	q.checkNode(s)
	s.findings = roots(s.findings)
}

func (s *subject) note(p report.Problem, source string) *finding {
	s.findings = append(s.findings, s.finding(p, source))
	return &s.findings[len(s.findings)-1]
}

// noteAll takes problems that were timed by a clock which is offset ahead.
func (s *subject) noteAll(problems []report.Problem, offset time.Duration, source string) {
	for _, p := range problems {
		if !p.Since.IsZero() {
			p.Since = p.Since.Add(-offset)
		}
		s.note(p, source)
	}
}

func stored(age time.Duration) string {
	if age == 0 {
		return ""
	}
	return "a report in the store, " + duration.HumanDuration(age) + " old"
}

// badFlag is how Kubernetes' programs refuse a command line.
var badFlag = regexp.MustCompile(`unknown (shorthand )?flag|invalid argument .+ for \\?"-`)

func (q *diagnosis) readReport(s *subject) {
	m, source := s.latest.Report, stored(s.latest.age)
	s.noteAll(m.Problems, s.latest.offset, source)
	// A flag from the published spec stays until the spec changes, if there is no earlier revision to go back to.
	if m.LastGood == 0 && m.Applied == q.Revision.Number {
		for i, f := range s.findings {
			if f.Cause != report.HookFailed && badFlag.MatchString(f.Message) {
				s.findings[i].Final, s.findings[i].hint = true, "correct the flag that the message names, then run `keelson reconcile cluster --yes`"
			}
		}
		for i, f := range s.findings {
			s.findings[i].Final = f.Final || lacksFlagsFile(q.Revision.Groups[s.Group].Config, f.Problem)
		}
	}
	if skew := s.latest.offset - q.clock; skew.Abs() > maxSkew {
		s.note(report.Problem{Cause: report.ClockSkew, Message: "its clock is " + describeSkew(skew) + " the others"}, source)
	}
	q.checkCertificates(s, m.Certificates)
	if len(s.findings) == 0 && m.Phase != report.Ready && m.Phase != report.Paused {
		s.note(report.Problem{Cause: report.InProgress, Message: "nodeup is " + string(m.Phase)}, source)
	}

	warn := func(p report.Problem) {
		p.Since = p.Since.Add(-s.latest.offset)
		q.warnings = append(q.warnings, s.finding(p, source))
	}
	if m.Pause != nil {
		warn(report.Problem{Cause: report.RepairsPaused, Message: "nodeup repairs and changes nothing", Since: m.Pause.Since})
	}
	if f := m.Failed; f != nil {
		warn(report.Problem{Cause: report.RevisionFailed, Since: f.Problem.Since,
			Message: fmt.Sprintf("revision %d failed, and it runs %d: %s: %s", f.Revision, m.Applied, f.Problem.Cause, f.Problem.Message)})
	}
	if n := len(m.Repairs); n > 0 && m.Time.Sub(m.Repairs[n-1].Time) < recently {
		warn(report.Problem{Cause: report.DriftRepaired, Message: "nodeup put back " + m.Repairs[n-1].Resource, Since: m.Repairs[n-1].Time})
	}
}

func describeSkew(skew time.Duration) string {
	if skew > 0 {
		return duration.HumanDuration(skew) + " ahead of"
	}
	return duration.HumanDuration(-skew) + " behind"
}

func (q *diagnosis) checkCertificates(s *subject, certificates []report.Certificate) {
	for _, c := range certificates {
		if c.NotAfter.Before(q.Now.Add(q.clock)) {
			message := fmt.Sprintf("its certificate %s expired at %s", c.Name, c.NotAfter.UTC().Format(time.RFC3339))
			s.note(report.Problem{Cause: report.CertificateExpired, Message: message, Since: c.NotAfter.Add(-q.clock)}, "")
			return
		}
	}
}

// booting describes a machine that has never reported, and whose console shows no problem.
func (q *diagnosis) booting(s *subject, console Console, read bool) report.Problem {
	p := report.Problem{Cause: report.BootFailed, Since: s.PoweredOn(), Message: "it has not reached protokube"}
	switch age := q.Now.Sub(p.Since); {
	case age < bootTime, age < slowBootTime && q.Now.Sub(console.Changed) < consoleQuiet:
		p.Cause, p.Message = report.InProgress, cmp.Or(console.State.Message, "it is booting")
	case !read:
		p.Cause = report.AgentSilent
	case console.Err != nil:
		p.Cause, p.Message = report.AgentSilent, fmt.Sprintf("%s, and its console cannot be read: %v", p.Message, console.Err)
	case console.State.Message != "":
		p.Cause, p.Message = report.AgentSilent, p.Message+"; its console ends with: "+console.State.Message
	case console.Last != "":
		p.Message = "user-data has not started; its console ends with: " + console.Last
	default:
		p.Message = "user-data has not started, and its console is empty"
	}
	return p
}

// refusal returns the latest of a machine's calls that a protokube has just turned down.
func (q *diagnosis) refusal(s *subject) *report.Refusal {
	for _, k := range q.Reports.Protokubes {
		age, _ := q.protokubeTime(&k)
		for _, r := range slices.Backward(k.Refusals) {
			if (r.Machine == s.ID || slices.Contains(s.Addresses(), r.Address)) && age+k.Time.Sub(r.Time) < silentAfter {
				return &r
			}
		}
	}
	return nil
}
