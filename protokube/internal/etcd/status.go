package etcd

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson/keelson/internal/protocol/report"
)

// topic is a part of a member that has at most one problem at a time.
type topic int

const (
	progress topic = iota // the step
	peers
	alarms
	settings
	growth
	memberFiles
	staleness
	cleanup
	overrides
)

// key sorts the problems in the order above.
func (t topic) key() string { return fmt.Sprintf("%02d", t) }

// gracePeriod is how long a problem lasts before it is reported. A boot, an election and a join pass through several.
const gracePeriod = 8 * time.Second

const recovery = "If a majority of its members cannot come back, run `keelson etcd recover --member NAME` for one that has its data. " +
	"If none has, run `keelson etcd restore --yes`"

// note records a topic's problem, or with a nil error its end.
func (m *member) note(t topic, fallback report.Cause, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		m.problems.Remove(t.key())
		return
	}
	p := report.ProblemOf("etcd/"+m.cluster, fallback, err, time.Now())
	if old, known := m.problems.Put(t.key(), p); known && old.Cause != p.Cause {
		// Another cause has a grace period of its own.
		m.problems.Remove(t.key())
		m.problems.Put(t.key(), p)
	}
}

func (m *member) status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.seen
	s.Etcd = slices.Clone(s.Etcd)
	for i := range s.Etcd {
		s.Etcd[i].LastBackup = m.backups.Newest().Time
	}
	for _, p := range m.problems.List() {
		// An override does not pass by itself, and a roll must see it before it moves on.
		if time.Since(p.Since) >= gracePeriod || p.Cause == report.SettingsOverridden {
			s.Problems = append(s.Problems, p)
		}
	}
	if described := m.certificates.Load(); described != nil && len(s.Etcd) > 0 {
		s.Certificates = *described
	}
	return s
}

// forget ends the reports of a member that this machine no longer has.
func (m *member) forget(trust string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.seen, m.problems = Status{Trust: trust}, new(report.Board)
}

func (m *member) healthyMembers() (n int) {
	for _, e := range m.status().Etcd {
		for _, member := range e.Members {
			if member.Healthy && !member.Learner {
				n++
			}
		}
	}
	return n
}

// publish shows what a pass saw, and what it is about to do or failed to do.
func (p *pass) publish(todo step, err error) report.Etcd {
	s := p.now
	e := report.Etcd{Cluster: p.cluster, Member: p.want.Name, Generation: s.disk.Generation, Step: todo.says, LastQuorum: p.lastQuorum, Room: p.room()}
	e.Borrowed = p.loan.isOpen()
	if err != nil {
		e.Step = err.Error()
	} else if todo.action == backUp {
		e.Step = "taking a backup before " + todo.says
	}
	others := p.others
	if others.view != nil && others.view.generation < s.disk.Generation {
		others.view = nil
	}
	e.Quorum = others.view != nil
	e.Members, e.Alarms = others.describe()
	trust := ""
	if p.trusts() {
		trust = p.in.Keys.Digest()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen = Status{Etcd: []report.Etcd{e}, Trust: trust}
	return e
}

// trusts reports whether the member has nothing left to load of the present keys.
func (p *pass) trusts() bool {
	if p.identity().volume.ID == "" {
		return false
	}
	if issued := p.issuedFrom.Load(); issued == nil || *issued != p.in.Keys.Digest() {
		return false
	}
	return !p.now.running || holds(filepath.Join(p.dir, trustFile), trustDigest(p.in.Keys))
}

// conclude turns the outcome of a pass into problems.
func (p *pass) conclude(todo step, err error) {
	e := p.publish(todo, err)
	var down []string
	for _, member := range e.Members {
		if !member.Healthy && (!e.Quorum || member.Name != p.want.Name && slices.Contains(p.now.wanted, member.Name)) {
			down = append(down, fmt.Sprintf("member %s: %s", member.Name, member.Error))
		}
	}
	if len(down) > 0 {
		p.manager.cloud.hurry.Fire() // a member may have moved
	}
	if errors.Is(err, errTurn) {
		err = nil
	} else if err == nil && todo.cause != "" {
		err = p.explain(todo, down, e.Quorum)
	}
	p.note(progress, report.ProtokubeFailed, err)

	// What concerns the whole cluster is reported once, by the machine beside its leader.
	var missing, alarmed error
	if p.leading.Load() != nil && len(down) > 0 {
		missing = errors.New(strings.Join(down, "; "))
	}
	if p.leading.Load() != nil && slices.Contains(e.Alarms, pb.AlarmType_CORRUPT.String()) {
		alarmed = p.corrupt("it refuses writes, with the alarm CORRUPT; its log names the member whose data differs", e.Quorum)
	} else if p.leading.Load() != nil && len(e.Alarms) > 0 {
		alarmed = fmt.Errorf("etcd %s refuses writes, with the alarm %s; `keelson etcd defrag --yes` clears NOSPACE", p.cluster, strings.Join(e.Alarms, " and "))
	}
	p.note(peers, report.EtcdMemberDown, missing)
	p.note(alarms, report.EtcdAlarm, alarmed)
}

// corruptData is how etcd, its database and its log each say that what is on disk cannot be read.
var corruptData = regexp.MustCompile(`(?i)corrupt|invalid database|checksum error|crc mismatch|failed to open database|` +
	`failed to recover v3 backend|freepages:|invalid page|page expected to be|page \d+ already freed|invalid freelist|fatal error: fault`)

func (p *pass) corrupt(what string, quorum bool) error {
	return report.Because(report.EtcdDataCorrupt, fmt.Errorf("etcd %s: %s; %s", p.cluster, what, report.CorruptEtcdHint(p.cluster, len(p.now.wanted), quorum)))
}

// explain gives a wait that is a fault its real errors, and the way out.
func (p *pass) explain(todo step, down []string, quorum bool) error {
	text := fmt.Sprintf("etcd %s: %s", p.cluster, todo.says)
	if p.lastCrash != nil {
		text += ": " + p.lastCrash.Error()
		if (todo.cause == report.EtcdNoQuorum || todo.cause == report.EtcdMemberDown) && corruptData.MatchString(p.lastCrash.Error()) {
			return p.corrupt(fmt.Sprintf("member %s cannot read its data: %v", p.want.Name, p.lastCrash), quorum)
		}
	}
	switch todo.cause {
	case report.EtcdNoQuorum:
		text += fmt.Sprintf(" (%s). Nothing is changed meanwhile. %s", strings.Join(down, "; "), recovery)
	case report.EtcdNotFormed:
		text += ". If the cluster is new, finish `keelson update cluster --yes`. If its volumes were lost, run `keelson etcd restore --yes`"
	default:
	}
	return report.Because(todo.cause, errors.New(text))
}
