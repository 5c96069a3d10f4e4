package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/controlplane/internal/etcd"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/report"
)

// expiryNotice is how long before a CA expires there is a warning.
const expiryNotice = 90 * 24 * time.Hour

func (q *inquiry) checkGroups() {
	if q.NoCloud != nil {
		q.add(KindCluster, "cloud", report.Problem{Cause: report.CloudUnreachable, Message: "list the machines from this computer: " + q.NoCloud.Error()})
		return
	}
	present := map[string]int{}
	for _, s := range q.subjects {
		present[s.Group]++
	}
	for _, name := range slices.Sorted(maps.Keys(q.Revision.Groups)) {
		if !slices.ContainsFunc(q.Groups, func(g cloud.GroupStatus) bool { return g.Name == name }) {
			q.add(KindGroup, name, report.Problem{Cause: report.GroupMissing, Message: "the cloud has no such group"}).group = name
		}
	}
	for _, g := range q.Groups {
		if present[g.Name] >= g.Desired {
			continue
		}
		p := report.Problem{Cause: report.InProgress, Message: fmt.Sprintf("the cloud has launched %d of %d machines", present[g.Name], g.Desired)}
		if g.LaunchError != "" {
			p = report.Problem{Cause: report.LaunchRefused, Message: p.Message + ": " + g.LaunchError, Since: g.LaunchErrorSince}
		}
		q.add(KindGroup, g.Name, p).group = g.Name
	}
}

// checkPods blames a pod only where its machine does not explain it.
func (q *inquiry) checkPods() {
	if q.NoAPI != nil {
		return
	}
	unwell, apps := q.any(func(finding) bool { return true }), map[[2]string]bool{}
	var found []finding
	for _, pod := range q.Pods {
		s := q.byNode[pod.Node]
		if s != nil && s.controls() {
			apps[[2]string{pod.Node, pod.App}] = true
		}
		if pod.Problem == nil {
			continue
		}
		f := finding{Problem: *pod.Problem, kind: KindPod, name: pod.Name}
		if pod.Node == "" && !unwell {
			q.general = append(q.general, f)
		} else if pod.Node != "" && s != nil && (len(s.findings) == 0 || pod.HostNetwork && f.fault() && s.findings[0].Cause == report.NoCNI) {
			f.on, f.group = s, s.Group
			found = append(found, f)
		}
	}
	for _, f := range found {
		// A pod on the host's network may be the one that installs the CNI, so both are shown, the pod first.
		f.on.findings = slices.Insert(f.on.findings, 0, f)
	}
	for _, s := range q.subjects {
		if !s.controls() || len(s.findings) > 0 {
			continue
		}
		wanted := []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}
		if s.Role == nodeconfig.APIServer {
			wanted = wanted[:1]
		}
		if missing := slices.DeleteFunc(wanted, func(app string) bool { return apps[[2]string{s.Node, app}] }); len(missing) > 0 {
			message := "the API has no pod of " + strings.Join(missing, " or ") + " on it"
			s.note(report.Problem{Cause: report.PodNotReady, Message: message, Since: s.Launched, Waiting: true}, "")
		}
	}
}

// checkEtcd moves what protokubes say of a whole etcd cluster from their machines to that cluster,
// and finds what none of them has called a problem yet.
func (q *inquiry) checkEtcd() {
	whole := []report.Cause{report.EtcdNotFormed, report.EtcdNoQuorum, report.EtcdMemberDown, report.EtcdAlarm, report.BackupStale}
	fresh := report.Cluster{Keepers: slices.DeleteFunc(slices.Clone(q.Reports.Keepers), func(k report.Keeper) bool {
		age, _ := q.keeperTime(&k)
		return age >= storedFor
	})}
	for _, want := range q.Revision.Etcd {
		var found []finding
		for _, s := range q.subjects {
			s.findings = slices.DeleteFunc(s.findings, func(f finding) bool {
				mine := f.Resource == "etcd/"+want.Name && slices.Contains(whole, f.Cause)
				if mine {
					f.kind, f.name, f.group = KindEtcd, want.Name, ""
					found = append(found, f)
				}
				return mine
			})
		}
		status := etcd.Summarize(fresh, want)
		var down []string
		explained, diskless := true, false
		for _, m := range status.Members {
			if m.Healthy && !m.Learner {
				continue
			}
			down = append(down, m.Name)
			inGroup := func(f finding) bool { return f.group == want.Members[m.Name] && slices.Contains(stopsMember, f.Cause) }
			explained = explained && q.any(inGroup)
			diskless = diskless || q.any(func(f finding) bool { return inGroup(f) && slices.Contains(neverStarted, f.Cause) })
		}
		if len(found) == 0 && len(fresh.Keepers) > 0 && !status.Whole() && !explained {
			message := "waiting for a quorum"
			if status.Quorum {
				message = "waiting for member " + strings.Join(down, " and ")
			}
			found = append(found, finding{Problem: report.Problem{Cause: report.InProgress, Message: message}, kind: KindEtcd, name: want.Name})
		}
		// The loss of a quorum that there once was is shown even beside its cause, since it is the greater danger.
		q.general = append(q.general, slices.DeleteFunc(found, func(f finding) bool {
			return f.Cause == report.EtcdMemberDown && explained && len(down) > 0 ||
				(f.Cause == report.EtcdNotFormed || f.Cause == report.EtcdNoQuorum) && diskless
		})...)
	}
}

var (
	// neverStarted lists the causes that keep an etcd member from getting as far as its data.
	neverStarted = []report.Cause{
		report.GroupMissing, report.LaunchRefused, report.BootFailed, report.UserDataFailed, report.AssetMissing,
		report.AssetDigestMismatch, report.VolumeNotAttached, report.VolumeUnusable,
	}
	stopsMember = append([]report.Cause{report.MachineStopped, report.DiskFull, report.InProgress}, neverStarted...)
)

func (q *inquiry) checkCAs() {
	for _, ca := range q.CAs {
		p := report.Problem{Cause: report.CertificateExpiring, Message: "the CA is valid until " + ca.NotAfter.UTC().Format(time.RFC3339)}
		if left := ca.NotAfter.Sub(q.Now.Add(q.clock)); left < 0 {
			p = report.Problem{Cause: report.CertificateExpired, Message: "the CA expired at " + ca.NotAfter.UTC().Format(time.RFC3339), Since: ca.NotAfter}
			q.add(KindCertificate, ca.Name, p).final = true
		} else if left < expiryNotice {
			q.warnings = append(q.warnings, finding{Problem: p, kind: KindCertificate, name: ca.Name})
		}
	}
	if q.clock.Abs() > maxSkew {
		p := report.Problem{Cause: report.ClockSkew, Message: "this computer's clock is " + describeSkew(-q.clock) + " the cluster's"}
		q.warnings = append(q.warnings, finding{Problem: p, kind: KindCluster, name: "clock"})
	}
}

// checkReach blames the way to the cluster when the control plane shows no reason not to answer.
func (q *inquiry) checkReach() {
	if q.NoProtokube == nil && q.NoAPI == nil {
		return
	}
	// Agents that are silent only for want of a protokube that answers are no explanation.
	if q.NoProtokube != nil && !q.any(func(f finding) bool { return q.ofControlPlane(f) && f.Cause != report.AgentSilent }) {
		q.add(KindCluster, "protokube", report.Problem{
			Cause: report.CauseOf(q.NoProtokube, report.ProtokubeUnreachable), Message: "from this computer: " + q.NoProtokube.Error(),
		})
	} else if q.NoAPI != nil && !q.any(q.ofControlPlane) {
		q.add(KindCluster, "api", report.Problem{Cause: report.APIUnreachable, Message: "from this computer: " + q.NoAPI.Error()})
	}
}

// checkAddons shows an addon that cannot be applied. One that is only not ready is shown if nothing else is.
func (q *inquiry) checkAddons() {
	if q.NoAPI != nil || q.NoProtokube != nil {
		return
	}
	quiet := !q.any(func(finding) bool { return true })
	leader := slices.IndexFunc(q.Reports.Keepers, func(k report.Keeper) bool { return k.Leader && k.Published >= q.Revision.Number })
	if leader < 0 {
		if quiet {
			q.add(KindAddon, "channels", report.Problem{Cause: report.InProgress, Message: fmt.Sprintf("no protokube leads on revision %d yet", q.Revision.Number)})
		}
		return
	}
	for _, addon := range q.Reports.Keepers[leader].Addons {
		if addon.Failed || !addon.Healthy && quiet {
			q.add(KindAddon, addon.Name, report.Problem{Cause: report.AddonUnhealthy, Message: addon.Reason})
		}
	}
}
