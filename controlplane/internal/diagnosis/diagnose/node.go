package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson/keelson/controlplane/internal/operation/roll/progress"
	"github.com/keelson/keelson/internal/node/drain"
	"github.com/keelson/keelson/internal/protocol/report"
)

const (
	uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"
	// taintTime is how long a new Node may keep a start-up taint.
	taintTime = 20 * time.Second

	finishRoll = "run the roll's command again to finish it, or `keelson rolling-update cluster --abort --yes`"
)

func describeNode(n *corev1.Node) Node {
	node := Node{
		Hostname: n.Labels[corev1.LabelHostname], Status: string(corev1.ConditionUnknown), Cordoned: n.Spec.Unschedulable,
		ByRoll: drain.Roll.Cordoned(n), uid: n.UID, hasRange: n.Spec.PodCIDR != "",
	}
	_, node.NeedsUpdate = n.Annotations["kops.k8s.io/needs-update"]
	problem := func(cause report.Cause, c corev1.NodeCondition) *report.Problem {
		return &report.Problem{Cause: cause, Message: fmt.Sprintf("%s is %s: %s", c.Type, c.Status, cmp.Or(c.Message, c.Reason)), Since: c.LastTransitionTime.Time}
	}
	var unready *report.Problem
	for _, c := range n.Status.Conditions {
		switch {
		case c.Type == corev1.NodeReady:
			node.Status, unready = string(c.Status), problem(report.NodeNotReady, c)
		case c.Type == corev1.NodeDiskPressure && c.Status == corev1.ConditionTrue:
			node.Problem = problem(report.DiskFull, c)
		case c.Type == corev1.NodeNetworkUnavailable && c.Status == corev1.ConditionTrue:
			node.Problem = cmp.Or(node.Problem, problem(report.NoCNI, c))
		}
	}
	if node.Status != string(corev1.ConditionTrue) {
		node.Problem = cmp.Or(node.Problem, unready, &report.Problem{Cause: report.NodeNotReady, Message: "it has no Ready condition"})
	}
	node.Problem = cmp.Or(node.Problem, startupTaint(n))
	return node
}

// startupTaint finds a taint that a controller or an agent removes once it has prepared the node.
// Kubernetes does not record when one was set.
func startupTaint(n *corev1.Node) *report.Problem {
	i := slices.IndexFunc(n.Spec.Taints, func(t corev1.Taint) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && (t.Key == uninitializedTaint || strings.HasSuffix(t.Key, "/agent-not-ready"))
	})
	if i < 0 {
		return nil
	}
	return &report.Problem{
		Cause: report.StartupTaint, Message: "it still has the taint " + n.Spec.Taints[i].Key, Waiting: time.Since(n.CreationTimestamp.Time) < taintTime,
	}
}

// checkNode adds what the API knows. With a fault of the machine's own, that would only be its consequence.
func (q *diagnosis) checkNode(s *subject) {
	if q.NoAPI != nil {
		return
	}
	node, registered := q.Nodes[s.Node]
	var f finding
	switch {
	case node.NoRange != nil && !slices.ContainsFunc(s.findings, func(f finding) bool { return f.fault() && f.Cause != report.NoCNI }):
		f = s.finding(*node.NoRange, "")
	case len(s.findings) > 0:
		return
	case !registered:
		// nodeup has seen it registered. When it went is not known, and today's nodeup is about to bring it back.
		f = s.finding(report.Problem{Cause: report.NodeDeleted, Message: "the API has no such Node"}, "")
		f.Waiting = s.latest != nil && s.latest.Report.API != nil || q.Now.Sub(s.PoweredOn()) < bootTime
	case node.Problem != nil:
		f = s.finding(*node.Problem, "")
	case node.ByRoll && !q.Locked:
		f = s.finding(report.Problem{Cause: report.NodeCordoned, Message: "a roll cordoned it, and was interrupted"}, "")
		if q.Roll != nil {
			f.hint = finishRoll
		}
	default:
		return
	}
	f.kind, f.name = KindNode, s.Node
	s.findings = append(s.findings, f)
}

// checkCordons warns of the cordons that are no failure, and of a roll that nobody is running.
func (q *diagnosis) checkCordons() {
	for _, s := range q.subjects {
		node := q.Nodes[s.Node]
		if !node.Cordoned || slices.ContainsFunc(s.findings, func(f finding) bool { return f.Cause == report.NodeCordoned }) {
			continue
		}
		f := s.finding(report.Problem{Cause: report.NodeCordoned, Message: "it takes no new pods"}, "")
		if f.kind, f.name = KindNode, s.Node; node.ByRoll {
			f.Message, f.hint = "a roll has cordoned it", "let the roll finish; if it was interrupted, "+finishRoll
		}
		q.warnings = append(q.warnings, f)
	}
	if p := q.unfinishedRoll(); p != nil {
		q.warnings = append(q.warnings, finding{Problem: *p, kind: KindCluster, name: "roll"})
	}
}

func (e *Evidence) unfinishedRoll() *report.Problem {
	if e.Roll == nil || e.Locked {
		return nil
	}
	return &report.Problem{Cause: report.RollUnfinished, Message: fmt.Sprintf("`%s`, to revision %d, which %s started at %s, was interrupted",
		e.Roll.Scope, e.Roll.Revision, e.Roll.Author, e.Roll.Started.UTC().Format(time.RFC3339))}
}

// observeRoll reads whether a roll is unfinished, and whether a command is at work. It is called before and after the
// Nodes are listed, so that a roll which ends or begins meanwhile is not taken for one that was interrupted.
// Cluster.Check reports an object that cannot be read.
func (o *Observer) observeRoll(ctx context.Context, e *Evidence) {
	e.Roll, _ = progress.NewFile(o.Cluster.State).Load(ctx)
	holder, err := o.Cluster.State.Lock().Holder(ctx)
	e.Locked = e.Locked || holder != nil || err != nil
}
