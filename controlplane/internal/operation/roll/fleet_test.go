package roll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/progress"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/snapshot"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/release/versions"
	"github.com/keelson/keelson/internal/stored/change"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/tests/testenv/fleettest"
)

// The kubelet flags and the image that the simulated machines react to.
const (
	crashes   = "crashes"   // nodeup goes back
	sticks    = "sticks"    // nodeup fails, and may not go back
	unreadies = "unreadies" // nodeup is content, and a pod is not
	dudImage  = "never-joins"
)

// The ticks that things take.
const bootTicks, applyTicks, attachTicks = 4, 3, 3

// fleet simulates nodeup, protokube, etcd and the Kubernetes API on a cloud's machines, and fails
// the test when a roll breaks a rule that holds for all rolls. Its fields are under the cloud's mutex.
type fleet struct {
	testing.TB
	*fleettest.Cloud
	access *access.Cluster

	machines map[string]*machine
	// noAPI takes the Kubernetes API away. undrained lets machines go with their pods.
	noAPI, undrained bool
	backups          int
	// events lists each disruption as "ACTION MACHINE".
	events []string
	// fewest and most hold the extremes of each group's serving and existing machines, and waves
	// the size of each new peak of machines changing at once.
	fewest, most map[string]int
	waves        []int
}

type machine struct {
	cloud.Machine
	agent report.Machine
	image string
	// busy counts down the ticks of a boot or a change, and attaching those until its etcd member runs.
	busy, attaching int
	holdsMember     bool
	restarting, off bool
	etcd            string
	// etcdOverridden makes its protokube say that etcd runs with other settings.
	etcdOverridden bool
	// boots counts its reboots. It is silent while down counts off the ticks of one, and a hung one never comes back.
	boots, down int
	hangs       bool
	refusal     error

	mark                  snapshot.Mark
	pods                  int
	budgeted, needsUpdate bool
}

func (m *machine) up() bool { return m.agent.LastGood != 0 && !m.restarting && !m.off }

func (m *machine) votes() bool { return m.holdsMember && m.attaching == 0 && m.up() }

func (f *fleet) config(m *machine, number int) *nodeconfig.Config {
	revision, err := f.access.Revision(context.Background(), number)
	if err != nil {
		f.Fatal(err)
	}
	return revision.Groups[m.Group].Config
}

func (f *fleet) has(m *machine, flag string) bool {
	return m.agent.Applied != 0 && f.config(m, m.agent.Applied).Kubelet.Flags[flag] != nil
}

func (f *fleet) assignments() *state.Assignments {
	assignments, _, err := f.access.State.Assignments().GetOrZero(context.Background())
	if err != nil {
		f.Fatal(err)
	}
	return assignments
}

// tick lets a moment pass.
func (f *fleet) tick() {
	assignments := f.assignments()
	f.Lock()
	defer f.Unlock()
	f.Fill()
	machines := make(map[string]*machine, len(f.machines))
	for _, g := range f.ByName {
		for i, record := range g.Machines {
			m := f.machines[record.ID]
			if m == nil {
				m = &machine{Machine: record, image: g.Image.ID, busy: bootTicks, attaching: attachTicks}
			}
			machines[m.ID], m.holdsMember = m, i == 0 && g.Role == nodeconfig.ControlPlane
		}
	}
	f.machines = machines
	for _, m := range machines {
		if !m.off && m.image != dudImage {
			f.live(m, assignments)
		}
	}
	f.measure()
}

// live is one machine's tick.
func (f *fleet) live(m *machine, assignments *state.Assignments) {
	a, target := &m.agent, assignments.Targets[m.ID]
	if m.down > 0 && !m.hangs {
		m.down--
	}
	if m.down > 0 {
		return
	}
	a.BootID = fmt.Sprint("boot-", m.boots)
	if m.holdsMember && a.Applied != 0 && m.attaching > 0 {
		m.attaching--
	}
	a.Prefetched, a.Time = cmp.Or(target.Prefetch, a.Prefetched), time.Now()
	if a.Failed != nil && (a.Failed.Attempt != target.Attempt || a.Failed.Revision != target.Revision) {
		a.Failed = nil
	}
	if m.busy--; m.busy == 1 && a.Applied == 0 {
		a.Applied, a.Phase = assignments.Launch[m.Group], report.Applying
	}
	problem := report.Problem{Cause: report.KubeletFailed, Message: "unknown flag", Since: time.Now()}
	switch {
	case m.busy == 0 && f.has(m, crashes) && a.LastGood == 0:
		a.Problems, a.Phase = []report.Problem{problem}, report.Degraded
	case m.busy == 0 && f.has(m, crashes):
		a.Failed = &report.Failure{Revision: a.Applied, Attempt: target.Attempt, Problem: problem}
		a.Applied, a.Phase, m.restarting = a.LastGood, report.Ready, false
	case m.busy == 0 && f.has(m, sticks):
		a.Failed = &report.Failure{Revision: a.Applied, Attempt: target.Attempt, Problem: problem, Kept: "an API server has started"}
		a.Problems, a.Phase = []report.Problem{problem}, report.Degraded
	case m.busy == 0:
		if a.LastGood == 0 {
			m.pods = 2
		}
		a.LastGood, a.Phase, a.Problems, m.restarting = a.Applied, report.Ready, nil, false
	case m.busy < 0 && target.Revision != 0 && target.Revision != a.Applied && a.Failed == nil:
		f.apply(m, target.Revision)
	case m.busy < -attachTicks && m.holdsMember:
		m.etcd = f.config(m, a.Applied).EtcdVersion()
	}
	m.etcd = cmp.Or(m.etcd, "3.6.1")
}

func (f *fleet) apply(m *machine, number int) {
	from, to := f.config(m, m.agent.Applied), f.config(m, number)
	var action change.Action
	switch {
	case versions.Minor(from.KubernetesVersion) != versions.Minor(to.KubernetesVersion):
		action = change.Upgrade
	case len(from.Kubelet.Flags) != len(to.Kubelet.Flags) || from.EtcdVersion() != to.EtcdVersion():
		action = change.Restart
	case !maps.Equal(from.Node.Labels, to.Node.Labels):
		action = change.Live
	default:
		m.agent.Applied, m.agent.LastGood = number, number
		return
	}
	if action != change.Live && m.agent.Prefetched != number && number > m.agent.Applied {
		f.Errorf("%s restarts before it has the assets", m.ID)
	}
	if m.holdsMember && f.backups == 0 && (action == change.Upgrade || from.EtcdVersion() != to.EtcdVersion()) {
		f.Errorf("%s is upgraded without a backup", m.ID)
	}
	f.disturb(m, action)
	m.agent.Applied, m.agent.Phase, m.busy, m.restarting = number, report.Applying, applyTicks, action != change.Live
}

// reboot is nodeup's answer to the command.
func (f *fleet) reboot(ctx context.Context, id, bootID string) error {
	return f.Step(ctx, func() error {
		f.Lock()
		defer f.Unlock()
		m := f.machines[id]
		if m.refusal == nil && bootID == fmt.Sprint("boot-", m.boots) {
			f.disturb(m, progress.Reboot)
			m.boots, m.down, m.busy, m.restarting, m.attaching = m.boots+1, bootTicks, applyTicks, true, applyTicks+attachTicks
			m.agent.Phase, m.agent.RebootWanted = report.Applying, ""
		}
		return m.refusal
	})
}

func (f *fleet) disturb(m *machine, action change.Action) {
	f.events = append(f.events, string(action)+" "+m.ID)
	if progress.Drains(action) && m.up() && !f.undrained && (m.pods > 0 || !m.mark.Cordoned) {
		f.Errorf("%s of %s, which is not drained", action, m.ID)
	}
	if !m.votes() {
		return
	}
	members := f.members()
	others := slices.DeleteFunc(slices.Clone(members), func(e report.EtcdMember) bool { return !e.Healthy || e.Machine == m.ID })
	if len(members) > 1 && len(others) <= len(members)/2 {
		f.Errorf("%s of %s costs etcd its quorum", action, m.ID)
	}
	for _, other := range others {
		if strings.Compare(other.Version, f.config(f.machines[other.Machine], f.machines[other.Machine].agent.Applied).EtcdVersion()) < 0 {
			f.Errorf("%s of %s while the etcd of %s has yet to move", action, m.ID, other.Machine)
		}
	}
}

func (f *fleet) measure() {
	serving, changing := map[string]int{}, 0
	oldestServer, newestWorker := 99, 0
	for _, m := range f.machines {
		if m.up() && !m.mark.Cordoned {
			serving[m.Group]++
		}
		if m.busy > 0 {
			changing++
		}
		if m.agent.Applied == 0 {
			continue
		}
		if minor := versions.Minor(f.config(m, m.agent.Applied).KubernetesVersion); m.Role == nodeconfig.Worker {
			newestWorker = max(newestWorker, minor)
		} else {
			oldestServer = min(oldestServer, minor)
		}
	}
	if newestWorker > oldestServer {
		f.Errorf("a kubelet of 1.%d runs beside an API server of 1.%d", newestWorker, oldestServer)
	}
	for name, g := range f.ByName {
		if fewest, ok := f.fewest[name]; !ok || serving[name] < fewest {
			f.fewest[name] = serving[name]
		}
		f.most[name] = max(f.most[name], len(g.Machines))
	}
	if changing > slices.Max(append(f.waves, 0)) {
		f.waves = append(f.waves, changing)
	}
}

func (f *fleet) members() (members []report.EtcdMember) {
	for _, name := range slices.Sorted(maps.Keys(f.ByName)) {
		if g := f.ByName[name]; g.Role == nodeconfig.ControlPlane {
			member := report.EtcdMember{Name: name}
			if len(g.Machines) > 0 && f.machines[g.Machines[0].ID] != nil {
				m := f.machines[g.Machines[0].ID]
				member.Machine, member.Healthy, member.Version = m.ID, m.votes(), m.etcd
			}
			members = append(members, member)
		}
	}
	return members
}

func (f *fleet) reports(context.Context) (reports access.Reports, err error) {
	f.Lock()
	defer f.Unlock()
	members := f.members()
	healthy := slices.DeleteFunc(slices.Clone(members), func(m report.EtcdMember) bool { return !m.Healthy })
	var agents []report.Agent
	for _, m := range f.machines {
		if m.agent.Applied == 0 {
			continue
		}
		agents = append(agents, report.Agent{ID: m.ID, Connected: !m.off && m.down == 0, Received: m.agent.Time, Report: m.agent})
		if m.holdsMember && !m.off && m.down == 0 {
			etcd := report.Etcd{Cluster: "main", Member: m.Group, Members: members, Quorum: len(healthy) > len(members)/2}
			reports.Protokubes = append(reports.Protokubes, report.Protokube{Machine: m.ID, Etcd: []report.Etcd{etcd}})
			if m.etcdOverridden {
				reports.Protokubes[len(reports.Protokubes)-1].Problems = []report.Problem{{Cause: report.SettingsOverridden, Message: "mine.conf"}}
			}
		} else if m.Role == nodeconfig.ControlPlane && !m.off && m.down == 0 {
			etcd := report.Etcd{Cluster: "main", Member: m.Group, Members: members, Quorum: len(healthy) > len(members)/2, Step: "the volume is held"}
			reports.Protokubes = append(reports.Protokubes, report.Protokube{Machine: m.ID, Etcd: []report.Etcd{etcd}})
		}
	}
	reports.Protokubes = append(reports.Protokubes, report.Protokube{Agents: agents})
	return reports, nil
}

func (f *fleet) Observe(_ context.Context, watched []string) (map[string]snapshot.Node, map[string]snapshot.Pods, error) {
	f.Lock()
	defer f.Unlock()
	if f.noAPI {
		return nil, nil, errors.New("connection refused")
	}
	nodes, pods := make(map[string]snapshot.Node, len(f.machines)), map[string]snapshot.Pods{}
	for _, m := range f.machines {
		if m.agent.LastGood != 0 {
			nodes[m.Node] = snapshot.Node{Ready: m.up(), NeedsUpdate: m.needsUpdate, Mark: m.mark}
		}
	}
	for _, name := range watched {
		var p snapshot.Pods
		if m := f.machines[name]; m != nil {
			p.Leaving = slices.Repeat([]string{"default/web"}, m.pods)
			if m.budgeted {
				p.Refusal = "pod default/web may not be evicted: budget strict"
			}
			if f.has(m, unreadies) {
				p.Unready = []snapshot.Pod{{Name: "default/web"}}
			}
		}
		pods[name] = p
	}
	return nodes, pods, nil
}

func (f *fleet) Apply(ctx context.Context, marks map[string]snapshot.Mark, evict []string) error {
	if len(marks)+len(evict) == 0 {
		return nil
	}
	return f.Step(ctx, func() error {
		f.Lock()
		defer f.Unlock()
		for name, mark := range marks {
			if m := f.machines[name]; m != nil {
				m.mark = mark
			}
		}
		for _, name := range evict {
			if m := f.machines[name]; m != nil && !m.mark.Cordoned {
				return fmt.Errorf("%s is drained without a cordon", name)
			} else if m != nil && !m.budgeted {
				m.pods = 0
			}
		}
		return nil
	})
}

func (*fleet) BudgetWarnings(context.Context, map[string]bool) ([]string, error) { return nil, nil }
func (*fleet) PolicyWarnings(context.Context) ([]string, error)                  { return nil, nil }
