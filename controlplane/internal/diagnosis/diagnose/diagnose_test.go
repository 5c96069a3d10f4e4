package diagnose

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/channel"
)

// outline is a diagnosis in brief: "CAUSE NAME" for each failure, with "+N" for more of it and "!" if it is final.
func outline(r *Result) string {
	var parts []string
	for i, f := range slices.Concat(r.Failures, r.Warnings) {
		part := fmt.Sprintf("%s %s", f.Cause, f.Name)
		if f.Count > 1 {
			part += fmt.Sprint("+", f.Count-1)
		}
		if f.Final {
			part += "!"
		}
		if i >= len(r.Failures) {
			part = "(" + part + ")"
		}
		parts = append(parts, part)
	}
	for _, w := range r.Waiting {
		parts = append(parts, fmt.Sprint(len(w.Machines), " wait"))
	}
	return strings.Join(parts, ", ")
}

var cases = []struct {
	name     string
	controls int // one unless set
	spoil    func(w *fixture)
	want     string
	// says is somewhere in the text.
	says string
}{
	{name: "all is well", spoil: func(*fixture) {}, says: "is ready"},
	{name: "the cloud refuses to launch", want: "LaunchRefused nodes", says: "for 5m\n    the cloud has launched 3 of 4 machines: no quota", spoil: func(w *fixture) {
		g := w.workers()
		g.Desired, g.LaunchError, g.LaunchErrorSince = 4, "no quota", noon.Add(-5*time.Minute)
	}},
	{name: "repairs have stopped", want: "KubeletFailed w0, (AutoRepairStopped w0)", says: "a roll is unfinished", spoil: func(w *fixture) {
		w.reports("w0", w.fault(report.KubeletFailed, "exit 1"))
		w.leader().AutoRepair = []report.Problem{{Cause: report.AutoRepairStopped, Resource: "w0", Message: "it is not repaired while a roll is unfinished"}}
	}},
	{name: "a group is growing", want: "InProgress nodes", spoil: func(w *fixture) { w.machine("w0").State = cloud.Terminating }},
	{name: "a group is not in the cloud", want: "GroupMissing nodes", spoil: func(w *fixture) { w.Groups = w.Groups[:1] }},
	{name: "without the cloud, reports still count", want: "CloudUnreachable cloud, HookFailed w0", spoil: func(w *fixture) {
		w.Groups, w.NoCloud = nil, errTimeout
		w.reports("w0", w.fault(report.HookFailed, "exit 1"))
	}},
	{name: "user-data fails", want: "UserDataFailed w0", says: "(from its console)\n    download nodeup: 403", spoil: func(w *fixture) {
		w.unjoined("w0", "keelson: ok: user-data started\r\nlogin: keelson: problem UserDataFailed: download nodeup: 403\r\nnoise\n")
	}},
	{name: "a sample of consoles stands for a group", want: "UserDataFailed w0, 2 wait", spoil: func(w *fixture) {
		for _, id := range []string{"w0", "w1", "w2"} {
			w.unjoined(id, "keelson: problem UserDataFailed: 403")
		}
		w.Consoles = map[string]Console{"w0": w.Consoles["w0"]}
	}},
	{name: "a machine boots", want: "InProgress w0", spoil: func(w *fixture) {
		w.unjoined("w0", "keelson: problem UserDataFailed: 403\nkeelson: ok: user-data fetched nodeup\n")
		w.machine("w0").Launched = noon.Add(-time.Minute)
	}},
	{name: "user-data never starts", want: "BootFailed w0", says: "Kernel panic", spoil: func(w *fixture) { w.unjoined("w0", "Kernel panic\n\n") }},
	{name: "a slow machine is still booting", want: "InProgress w0", spoil: func(w *fixture) { w.booting("w0", 10*time.Minute, time.Minute) }},
	{name: "a slow boot has stalled", want: "BootFailed w0", spoil: func(w *fixture) { w.booting("w0", 10*time.Minute, 3*time.Minute) }},
	{name: "a machine boots over and over", want: "BootFailed w0", spoil: func(w *fixture) { w.booting("w0", time.Hour, time.Second) }},
	{name: "only protokube knows of a refusal", want: "JoinRefused w0!", spoil: func(w *fixture) {
		w.unjoined("w0", "")
		w.leader().Refusals = []report.Refusal{{Time: noon, Machine: "w0", Cause: report.JoinRefused, Reason: "machine w0 already joined with another key"}}
	}},
	{name: "a final refusal, in any words", want: "JoinRefused w0!", spoil: func(w *fixture) {
		w.unjoined("w0", "")
		w.leader().Refusals = []report.Refusal{{Time: noon, Machine: "w0", Cause: report.JoinRefused, Reason: "no", Final: true}}
	}},
	{name: "a final problem on the console", want: "JoinRefused w0!", spoil: func(w *fixture) { w.unjoined("w0", "keelson: problem JoinRefused: no [final]") }},
	{name: "an old refusal is over", want: "BootFailed w0", spoil: func(w *fixture) {
		w.unjoined("w0", "")
		w.leader().Refusals = []report.Refusal{{Time: noon.Add(-time.Minute), Machine: "w0", Cause: report.JoinRefused}}
	}},
	{name: "a machine is cut off", want: "ProtokubeUnreachable w0", spoil: func(w *fixture) {
		w.agent("w0").Connected, w.Consoles["w0"] = false, Console{State: report.Problem{Cause: report.ProtokubeUnreachable, Message: "timeout"}}
		w.notReady("w0")
	}},
	{name: "an agent reconnects", want: "InProgress w0", spoil: func(w *fixture) { w.agent("w0").Connected = false }},
	{name: "an agent does not reconnect", want: "AgentSilent w0", says: "for 6s", spoil: func(w *fixture) {
		w.agent("w0").Connected, w.agent("w0").Received = false, noon.Add(-6*time.Second)
	}},
	{name: "an agent hangs with its connection open", want: "AgentSilent w0", says: "for 40s", spoil: func(w *fixture) {
		w.agent("w0").Received, w.Consoles["w0"] = noon.Add(-40*time.Second), Console{State: report.Problem{Cause: report.HookFailed, Message: "from before"}}
	}},
	{name: "an agent has moved to another protokube", controls: 3, spoil: func(w *fixture) {
		left := *w.agent("w0")
		left.Connected = false
		w.Reports.Protokubes[2].Agents = append(w.Reports.Protokubes[2].Agents, left)
	}},
	{name: "containerd, and not what runs on it", want: "ContainerdFailed w0", says: "keelson logs w0 containerd", spoil: func(w *fixture) {
		w.reports("w0", w.fault(report.KubeletFailed, "no runtime"), w.fault(report.ContainerdFailed, "bad config"), w.fault(report.NoCNI, "none"),
			w.fault(report.ContainerdFailed, "connection refused"))
		w.Pods = append(w.Pods, Pod{Name: "kube-system/dns", Node: "node-w0", Problem: new(w.fault(report.PodNotReady, "down"))})
		w.leader().Addons[0].Healthy = false
	}},
	{name: "a full disk explains the rest", want: "DiskFull w0", spoil: func(w *fixture) {
		w.reports("w0", w.fault(report.ContainerdFailed, "no space"), w.fault(report.DiskFull, "0 MiB left"))
	}},
	{name: "faults apart from each other", want: "HookFailed w0, DriftConflict w0", spoil: func(w *fixture) {
		w.reports("w0", w.fault(report.HookFailed, "exit 1"), w.fault(report.DriftConflict, "contested"))
	}},
	{name: "like machines are one failure", want: "AssetMissing w0+1, AssetMissing w2", says: "2 machines of nodes, such as w0", spoil: func(w *fixture) {
		w.reports("w0", w.fault(report.AssetMissing, "from 10.0.0.1:5001 on node-w0: refused"))
		w.reports("w1", w.fault(report.AssetMissing, "from 10.0.0.2:6002 on node-w1: refused"))
		w.reports("w2", w.fault(report.AssetMissing, "no such host"))
	}},
	{name: "a bad flag from the spec, at first boot", want: "KubeletFailed w0+1!", says: "waiting will not help", spoil: func(w *fixture) {
		const words = `err="failed to parse kubelet flag: invalid argument \"many\" for \"--max-pods\" flag"`
		w.reports("w0", w.fault(report.KubeletFailed, "kubelet.service is active (running): "+words))
		w.reports("w1", w.fault(report.KubeletFailed, "kubelet.service is activating (auto-restart): "+words))
		w.agent("w0").Report.LastGood = 0
	}},
	{name: "a flag's file is missing, at first boot", want: "KubeletFailed w0!", spoil: func(w *fixture) { missingFile(w, nil) }},
	{name: "a flag's file that a hook may yet make", want: "KubeletFailed w0", spoil: func(w *fixture) { missingFile(w, []nodeconfig.Hook{{}}) }},
	{name: "one fault, caught at different moments", want: "KubeletFailed w0+2", spoil: func(w *fixture) {
		w.reports("w0", w.fault(report.KubeletFailed, "kubelet.service is failed (failed): no space"))
		w.reports("w1", w.fault(report.KubeletFailed, "kubelet.service has just exited: no space"))
		w.reports("w2", w.fault(report.KubeletFailed, "kubelet.service keeps crashing: no space"))
	}},
	{name: "a bad flag that a newer revision may mend", want: "KubeletFailed w0", spoil: func(w *fixture) {
		w.reports("w0", w.fault(report.KubeletFailed, "unknown flag: --x"))
		w.agent("w0").Report.LastGood, w.Revision.Number = 0, 2
	}},
	{name: "a short wait is progress", want: "InProgress w0", spoil: func(w *fixture) { w.reports("w0", w.wait(report.NoCNI, "a pod CIDR")) }},
	{name: "a long wait is a fault", want: "NoCNI w0", spoil: func(w *fixture) {
		w.reports("w0", w.wait(report.NoCNI, "a pod CIDR"))
		w.agent("w0").Report.Problems[0].Since = noon.Add(-time.Hour)
	}},
	{name: "a volume is held", want: "VolumeNotAttached c0, 3 wait", says: "3 machines wait for the control plane", spoil: (*fixture).heldVolume},
	{name: "a worker's own fault shows during an outage", want: "VolumeNotAttached c0, DiskFull w1, 2 wait", spoil: func(w *fixture) {
		w.heldVolume()
		w.reports("w1", w.fault(report.DiskFull, "0 MiB left"))
	}},
	{name: "the API server crash-loops", want: "APIServerFailed c0", spoil: func(w *fixture) {
		w.apiDown()
		w.reports("c0", w.fault(report.APIServerFailed, "exit 1"), w.wait(report.APIServerFailed, "the API server"))
	}},
	{name: "one of three members is off", controls: 3, want: "MachineStopped c2", spoil: func(w *fixture) {
		w.powerOff()
		w.membersDown(1)
		w.etcdFault(report.EtcdMemberDown, "member m2: no answer")
	}},
	{name: "a member is down on a machine that is well", controls: 3, want: "EtcdMemberDown main", spoil: func(w *fixture) {
		w.membersDown(1)
		w.etcdFault(report.EtcdMemberDown, "member m2: no answer")
	}},
	{name: "a member is down, and protokube has yet to say so", controls: 3, want: "InProgress main", spoil: func(w *fixture) { w.membersDown(1) }},
	{name: "no quorum", controls: 3, want: "MachineStopped c1+1, EtcdNoQuorum main, 1 wait", spoil: func(w *fixture) {
		w.powerOff()
		w.powerOff()
		w.apiDown()
		w.membersDown(2)
		w.etcdFault(report.EtcdNoQuorum, "waiting for a quorum")
		w.reports("c0", w.wait(report.EtcdNoQuorum, "etcd"))
	}},
	{name: "backups have stopped", want: "BackupStale main", spoil: func(w *fixture) { w.etcdFault(report.BackupStale, "403") }},
	{name: "the only control-plane machine is off", want: "MachineStopped c0, 3 wait", spoil: func(w *fixture) {
		w.apiDown()
		w.stale(time.Hour)
		w.machine("c0").State, w.Consoles["w0"] = cloud.Stopped, Console{State: report.Problem{Cause: report.ProtokubeUnreachable, Message: "timeout"}}
	}},
	{name: "the control plane never booted", want: "UserDataFailed c0, 3 wait", spoil: func(w *fixture) {
		w.apiDown()
		w.stale(0)
		w.Reports.Protokubes = nil
		w.unjoined("c0", "keelson: problem UserDataFailed: 403")
		w.unjoined("w0", "keelson: problem ProtokubeUnreachable: timeout")
	}},
	{name: "the store's copy is marked with its age", want: "DiskFull c0, 3 wait", says: "(from a report in the store, 10m old)", spoil: func(w *fixture) {
		w.reports("c0", w.fault(report.DiskFull, "0 MiB left"))
		w.apiDown()
		w.stale(10 * time.Minute)
	}},
	{name: "this computer is shut out", want: "ProtokubeUnreachable protokube", says: "from this computer", spoil: func(w *fixture) {
		w.apiDown()
		w.stale(5 * time.Second)
	}},
	{name: "protokube has only just died", want: "ProtokubeFailed c0", spoil: func(w *fixture) {
		w.stale(5 * time.Second)
		w.Consoles["c0"] = Console{State: report.Problem{Cause: report.ProtokubeFailed, Message: "exit 2"}}
	}},
	{name: "nothing answers, and nothing says why", want: "ProtokubeUnreachable protokube, 4 wait", spoil: func(w *fixture) {
		w.apiDown()
		w.stale(time.Hour)
	}},
	{name: "only the API is out of reach", want: "APIUnreachable api", spoil: (*fixture).apiDown},
	{name: "workers relay protokube's trouble", want: "StoreUnreadable c0, 1 wait", spoil: func(w *fixture) {
		w.leader().Problems = []report.Problem{w.fault(report.StoreUnreadable, "403")}
		w.unjoined("w0", "keelson: problem StoreUnreadable: record the join: 403")
	}},
	{name: "no CNI, and not the pods that need one", want: "NoCNI c0+3", spoil: func(w *fixture) {
		for _, id := range []string{"c0", "w0", "w1", "w2"} {
			w.reports(id, w.fault(report.NoCNI, "cni plugin not initialized"))
		}
		w.Pods = append(w.Pods, Pod{Name: "kube-system/dns", Problem: new(w.fault(report.PodNotReady, "it cannot be scheduled"))})
	}},
	{name: "the CNI's image cannot be pulled", want: "ImagePullFailed kube-system/cni, NoCNI w0", spoil: func(w *fixture) {
		w.reports("w0", w.fault(report.NoCNI, "cni plugin not initialized"))
		w.Pods = append(w.Pods, Pod{Name: "kube-system/cni", Node: "node-w0", HostNetwork: true, Problem: new(w.fault(report.ImagePullFailed, "404"))})
	}},
	{name: "a pod has nowhere to go", want: "PodNotReady kube-system/dns", spoil: func(w *fixture) {
		w.Pods = append(w.Pods, Pod{Name: "kube-system/dns", Problem: new(w.fault(report.PodNotReady, "it cannot be scheduled"))})
	}},
	{name: "a static pod is missing", want: "PodNotReady c0", says: "kube-scheduler", spoil: func(w *fixture) { w.Pods = w.Pods[:2] }},
	{name: "a Node is not ready", want: "NodeNotReady node-w1", spoil: func(w *fixture) { w.notReady("w1") }},
	{name: "a Node is missing, under an earlier nodeup", want: "NodeDeleted node-w1", says: "systemctl restart kubelet", spoil: func(w *fixture) { delete(w.Nodes, "node-w1") }},
	{name: "an addon is not ready", want: "AddonUnhealthy coredns", spoil: func(w *fixture) { w.leader().Addons[0].Healthy = false }},
	{name: "a paused addon only warns", want: "(AddonPaused coredns)", says: "paused by ann (incident)", spoil: func(w *fixture) {
		w.leader().Addons[0].Pause = &channel.Pause{By: "ann", Reason: "incident"}
	}},
	{name: "an addon trails a pod that has just become ready", want: "InProgress coredns", spoil: func(w *fixture) {
		w.leader().Addons[0].Healthy, w.Pods[0].Changed = false, w.Now.Add(-time.Second)
	}},
	{name: "an addon stays unready after its pods", want: "AddonUnhealthy coredns", spoil: func(w *fixture) {
		w.leader().Addons[0].Healthy, w.Pods[0].Changed = false, w.Now.Add(-addonLag)
	}},
	{name: "an addon fails while pods start", want: "AddonUnhealthy coredns", spoil: func(w *fixture) {
		w.leader().Addons[0], w.Pods[0].Changed = report.Addon{Name: "coredns", Failed: true}, w.Now
	}},
	{name: "an addon that cannot be applied always shows", want: "AddonUnhealthy coredns, NodeNotReady node-w1", spoil: func(w *fixture) {
		w.leader().Addons[0] = report.Addon{Name: "coredns", Failed: true}
		w.notReady("w1")
	}},
	{name: "channels fails", want: "AddonUnhealthy channels", spoil: func(w *fixture) { w.leader().Addons[0] = report.Addon{Name: "channels", Failed: true} }},
	{name: "channels fails while the control plane starts", want: "InProgress c0, InProgress channels", spoil: func(w *fixture) {
		w.leader().Addons[0] = report.Addon{Name: "channels", Failed: true}
		w.reports("c0", w.wait(report.NoCNI, "a pod CIDR"))
	}},
	{name: "the leader has not read the revision", want: "InProgress channels", spoil: func(w *fixture) { w.Revision.Number = 2 }},
	{name: "a worker's clock is ahead", want: "ClockSkew w0", says: "10m ahead of", spoil: func(w *fixture) {
		w.reports("w0", w.fault(report.CertificateExpired, "by its clock"))
		w.agent("w0").Report.Time = noon.Add(10 * time.Minute)
	}},
	{name: "the control plane's clock is behind", want: "ClockSkew c0", says: "60m behind", spoil: func(w *fixture) {
		w.leader().Time, w.agent("c0").Report.Time = noon.Add(-time.Hour), noon.Add(-time.Hour)
		for i := range w.leader().Agents {
			w.leader().Agents[i].Received = w.leader().Time
		}
	}},
	{name: "this computer's clock is wrong", want: "(ClockSkew clock)", spoil: func(w *fixture) { w.Now = noon.Add(time.Hour) }},
	{name: "a certificate has expired", want: "CertificateExpired w0", says: "for 60m", spoil: func(w *fixture) {
		w.agent("w0").Report.Certificates = []report.Certificate{{Name: "kubelet", NotAfter: noon.Add(-time.Hour)}}
		w.notReady("w0")
	}},
	{name: "a CA has expired", want: "CertificateExpired ca!", spoil: func(w *fixture) { w.CAs = []report.Certificate{{Name: "ca", NotAfter: noon.Add(-1)}} }},
	{name: "a CA will expire", want: "(CertificateExpiring ca)", spoil: func(w *fixture) { w.CAs = []report.Certificate{{Name: "ca", NotAfter: noon.AddDate(0, 1, 0)}} }},
	{name: "Kubernetes is past its end of life", want: "(KubernetesEndOfLife version)", says: "2026-02-28", spoil: func(w *fixture) {
		w.Revision.Cluster.Spec.KubernetesVersion = "1.32.3"
	}},
	{name: "Kubernetes is newer than Keelson", want: "(KubernetesUnknown version)", spoil: func(w *fixture) { w.Revision.Cluster.Spec.KubernetesVersion = "1.99.0" }},
	{name: "warnings leave it valid", want: "(RepairsPaused w0), (RevisionFailed w1), (DriftRepaired w2)", says: "is ready", spoil: func(w *fixture) {
		w.agent("w0").Report.Phase, w.agent("w0").Report.Pause = report.Paused, &report.Pause{Since: noon}
		w.agent("w1").Report.Failed = &report.Failure{Revision: 2, Problem: w.fault(report.KubeletFailed, "unknown flag")}
		w.agent("w2").Report.Repairs = []report.Repair{{Time: noon, Resource: "file/etc/hosts"}}
	}},
	{name: "a newer agent's cause, in hostile words", want: "Novel w0", says: "a [2J b\n    Next: run", spoil: func(w *fixture) { w.reports("w0", w.fault("Novel", "a\x1b[2J\nb")) }},
}

func TestDiagnose(t *testing.T) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			w := healthy(noon, max(c.controls, 1), 3)
			c.spoil(w)
			r := Diagnose(&w.Evidence, 0)
			if text := strings.Join(r.Lines(), "\n"); outline(r) != c.want || !strings.Contains(text, c.says) {
				t.Errorf("got %q, want %q with %q:\n%s", outline(r), c.want, c.says, text)
			}
		})
	}
}

func TestSomeWorkersMayBeUnwell(t *testing.T) {
	w := healthy(noon, 1, 3)
	w.notReady("w0")
	w.notReady("w1")
	for tolerated, want := range []string{"NodeNotReady node-w0+1", "NodeNotReady node-w0+1", "(NodeNotReady node-w0+1)"} {
		if got := outline(Diagnose(&w.Evidence, tolerated)); got != want {
			t.Errorf("tolerating %d: got %q, want %q", tolerated, got, want)
		}
	}
	if w.notReady("c0"); Diagnose(&w.Evidence, 9).Valid() {
		t.Error("a control-plane machine was tolerated")
	}
}

// No mixture of faults may explain itself away, or outgrow the screen.
func TestTroubleIsNeverValid(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var causes []report.Cause
	for _, section := range report.Sections() {
		for _, entry := range section.Causes {
			causes = append(causes, entry.Cause)
		}
	}
	slices.Sort(causes)
	for round := range 1000 {
		w := healthy(noon, 1+2*random.IntN(2), 12)
		ids := slices.Sorted(maps.Keys(w.Reports.Agents()))
		problem := func() report.Problem {
			p := w.fault(causes[random.IntN(len(causes))], string(rune('a'+random.IntN(26))))
			p.Waiting = random.IntN(3) == 0
			return p
		}
		for _, i := range random.Perm(len(ids))[:1+random.IntN(1+round%len(ids))] {
			switch id := ids[i]; random.IntN(7) {
			case 0:
				w.unjoined(id, "keelson: problem "+string(problem().Cause)+": x")
			case 1:
				w.agent(id).Connected = false
			case 2:
				w.apiDown()
			case 3:
				w.stale(time.Duration(random.IntN(2)) * time.Hour)
			case 4:
				w.membersDown(1)
				w.etcdFault(problem().Cause, "x")
			default:
				w.reports(id, problem(), problem(), problem())
			}
		}
		if r := Diagnose(&w.Evidence, 0); r.Valid() || len(r.Lines()) > screen {
			t.Fatalf("round %d:\n%s", round, strings.Join(r.Lines(), "\n"))
		}
	}
}

func TestFiveThousandMachinesFitOneScreen(t *testing.T) {
	w := healthy(noon, 1, 5000)
	w.heldVolume()
	for i := range 1000 {
		w.leader().Agents[1+i].Report.Problems = []report.Problem{w.fault(report.HookFailed, strings.Repeat("x", 1+i%97))}
	}
	r := Diagnose(&w.Evidence, 0)
	if got, want := outline(r), "VolumeNotAttached c0, HookFailed w100+966, HookFailed w0+10, HookFailed w1+10, HookFailed w10+10, 4000 wait"; got != want || len(r.Lines()) > screen {
		t.Errorf("got %q, want %q:\n%s", got, want, strings.Join(r.Lines(), "\n"))
	}
}

func FuzzParseConsole(f *testing.F) {
	f.Add([]byte("[ 1.0] keelson: problem DiskFull: \x1b[31mfull\r\nkeelson: ok: \xff\n"))
	f.Fuzz(func(t *testing.T, output []byte) {
		c := parseConsole(output)
		if text := c.State.Message + c.Last + string(c.State.Cause); strings.ContainsFunc(text, unicode.IsControl) || len([]rune(text)) > 2*maxMessage+40 {
			t.Errorf("%+v", c)
		}
	})
}

// booting makes a machine one that was launched a while ago, and whose console has since been seen to move on.
func (w *fixture) booting(id string, age, quiet time.Duration) {
	w.unjoined(id, "Starting udev\n")
	w.machine(id).Launched = noon.Add(-age)
	moved := w.Consoles[id].after(Console{Last: "Loading the kernel"}, noon.Add(-quiet))
	w.Consoles[id] = w.Consoles[id].after(moved, noon)
}

func missingFile(w *fixture, hooks []nodeconfig.Hook) {
	group := w.Revision.Groups[w.workers().Name]
	group.Config = &nodeconfig.Config{Host: nodeconfig.Host{Hooks: hooks}, Kubelet: nodeconfig.Kubelet{Flags: nodeconfig.Flags{"config-dir": {"/srv/absent"}}}}
	w.Revision.Groups[group.Name] = group
	w.reports("w0", w.fault(report.KubeletFailed, "kubelet.service keeps crashing: lstat /srv/absent: no such file or directory"))
	w.agent("w0").Report.LastGood = 0
}
