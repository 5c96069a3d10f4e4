package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/release/kubeversion"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

const (
	// expiryNotice is how long before a CA expires there is a warning.
	expiryNotice = report.ExpiryNotice
	// addonLag is how long an addon's health may trail its pods', since a controller and then protokube must notice.
	addonLag = 10 * time.Second
)

func (q *diagnosis) checkGroups() {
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
func (q *diagnosis) checkPods() {
	if q.NoAPI != nil || q.PodsSkipped {
		return
	}
	unhealthy, apps := q.any(func(finding) bool { return true }), map[[2]string]bool{}
	var found []finding
	for _, pod := range q.Pods {
		s := q.byNode[pod.Node]
		if s != nil && s.controls() {
			apps[[2]string{pod.Node, pod.App}] = true
		}
		if pod.Problem == nil {
			continue
		}
		f := finding{Problem: q.sinceAPIStart(*pod.Problem), kind: KindPod, name: pod.Name}
		if pod.Node == "" && !unhealthy {
			q.general = append(q.general, f)
		} else if pod.Node != "" && s != nil && (len(s.findings) == 0 || f.fault() && mayCause(pod, s.findings[0].Cause)) {
			f.on, f.group = s, s.Group
			found = append(found, f)
		}
	}
	for _, f := range found {
		// Where the pod may be the cause of the machine's trouble, both are shown, the pod first.
		f.on.findings = slices.Insert(f.on.findings, 0, f)
	}
	for _, d := range q.DaemonSets {
		q.add(KindDaemonSet, d.Name, d.Problem)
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
			s.note(q.sinceAPIStart(report.Problem{Cause: report.PodNotReady, Message: message, Since: s.PoweredOn(), Waiting: true}), "").hint =
				"read `keelson logs {id} kubelet`: the kubelet enters each static pod in the API"
		}
	}
}

// mayCause reports whether a pod may be the one that a node waits for: to install the CNI, or to remove a taint.
func mayCause(pod Pod, cause report.Cause) bool {
	return cause == report.StartupTaint || cause == report.NoCNI && pod.HostNetwork
}

func (q *diagnosis) checkCAs() {
	for _, ca := range q.CAs {
		p := report.Problem{Cause: report.CertificateExpiring, Message: "the CA is valid until " + ca.NotAfter.UTC().Format(time.RFC3339)}
		if left := ca.NotAfter.Sub(q.Now.Add(q.clock)); left < 0 {
			p = report.Problem{Cause: report.CertificateExpired, Message: "the CA expired at " + ca.NotAfter.UTC().Format(time.RFC3339), Since: ca.NotAfter}
			q.add(KindCertificate, ca.Name, p).Final = true
		} else if left < expiryNotice {
			q.warnings = append(q.warnings, finding{Problem: p, kind: KindCertificate, name: ca.Name})
		}
	}
	if q.clock.Abs() > maxSkew {
		p := report.Problem{Cause: report.ClockSkew, Message: "this computer's clock is " + describeSkew(-q.clock) + " the cluster's"}
		q.warnings = append(q.warnings, finding{Problem: p, kind: KindCluster, name: "clock"})
	}
}

func (q *diagnosis) checkVersion() {
	version := q.Revision.Cluster.Spec.KubernetesVersion
	for _, p := range []report.Problem{
		{Cause: report.KubernetesEndOfLife, Message: kubeversion.Ended(version, q.Now)},
		{Cause: report.KubernetesUnknown, Message: kubeversion.Unknown(version)},
	} {
		if p.Message != "" {
			q.warnings = append(q.warnings, finding{Problem: p, kind: KindCluster, name: "version"})
		}
	}
}

// checkStore names each damaged object. It comes after reduce, because it explains no other finding.
func (q *diagnosis) checkStore() {
	for _, fault := range q.Damage {
		f := finding{Problem: report.Problem{Cause: report.StoreDamaged, Message: fault.Describe()}, kind: KindCluster, name: fault.Key}
		if fault.Minor {
			q.warnings = append(q.warnings, f)
		} else {
			q.general = append(q.general, f)
		}
	}
}

// checkReach blames the way to the cluster when the control plane shows no reason not to answer.
func (q *diagnosis) checkReach() {
	if q.NoProtokube == nil && q.NoAPI == nil {
		return
	}
	// Until an adoption has replaced a control-plane machine, there is no protokube to ask.
	none := slices.ContainsFunc(q.subjects, (*subject).inherited) && !slices.ContainsFunc(q.subjects, func(s *subject) bool { return s.controls() && !s.inherited() })
	// Agents that are silent only for want of a protokube that answers are no explanation.
	if q.NoProtokube != nil && !none && !q.any(func(f finding) bool { return q.ofControlPlane(f) && f.Cause != report.AgentSilent }) {
		q.add(KindCluster, "protokube", report.Problem{
			Cause: report.CauseOf(q.NoProtokube, report.ProtokubeUnreachable), Message: "from this computer: " + q.NoProtokube.Error(),
		})
	} else if q.NoAPI != nil && !q.any(q.ofControlPlane) {
		q.add(KindCluster, "api", report.Problem{Cause: report.APIUnreachable, Message: "from this computer: " + q.NoAPI.Error()})
	}
}

// checkAddons shows an addon that cannot be applied. One that is only not ready is shown if nothing else is.
func (q *diagnosis) checkAddons() {
	if q.NoAPI != nil || q.NoProtokube != nil {
		return
	}
	quiet := !q.any(func(finding) bool { return true })
	leader := slices.IndexFunc(q.Reports.Protokubes, func(k report.Protokube) bool { return k.Leader && k.Published >= q.Revision.Number })
	if leader < 0 {
		if quiet {
			q.add(KindAddon, "channels", report.Problem{Cause: report.InProgress, Message: fmt.Sprintf("no protokube leads on revision %d yet", q.Revision.Number)})
		}
		return
	}
	lagging := slices.ContainsFunc(q.Pods, func(p Pod) bool { return q.Now.Add(q.clock).Sub(p.Changed).Abs() < addonLag })
	// Channels as a whole fails until its own API server answers, and tries again a little later.
	starting := q.any(func(f finding) bool { return q.ofControlPlane(f) && !f.fault() })
	for _, addon := range q.Reports.Protokubes[leader].Addons {
		if pause := addon.Pause; pause != nil {
			p := report.Problem{Cause: report.AddonPaused, Message: addon.Name + " is " + pause.String(), Since: pause.Since}
			q.warnings = append(q.warnings, finding{Problem: p, kind: KindAddon, name: addon.Name})
		}
		if addon.Failed || !addon.Healthy && quiet {
			waiting := lagging && !addon.Failed || starting && addon.Name == "channels"
			q.add(KindAddon, addon.Name, report.Problem{Cause: report.AddonUnhealthy, Message: addon.Reason, Waiting: waiting})
		}
	}
}
