package adopt

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/keelson/keelson/controlplane/internal/operation/adopt/kops"
	"github.com/keelson/keelson/controlplane/internal/operation/update"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/controlplane/internal/spec/specstore"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
)

// The annotations by which a pod, a Service or an Ingress asks kOps' DNS controller for a record.
const internalAnnotation, externalAnnotation = "dns.alpha.kubernetes.io/internal", "dns.alpha.kubernetes.io/external"

// recordLife is how long clients may keep a record of kOps' DNS controller.
var recordLife = time.Minute

// MayFinish fails while something still needs what kOps left.
func (a *Adoption) MayFinish(ctx context.Context) error {
	if err := a.committed(); err != nil || a.state().Stage != cloud.Committed {
		return err
	}
	machines, err := a.inherited(ctx)
	if err != nil {
		return err
	}
	if len(machines) > 0 {
		return fmt.Errorf("%s and %d more machines are still kOps'; `keelson adopt nodes` converts workers in place, and `keelson rolling-update cluster` replaces any", machines[0].ID, len(machines)-1)
	}
	return cmp.Or(a.checkPods(ctx), a.checkRecords(ctx))
}

// checkPods finds those that call the API by its internal name, as Cilium does, and have kept kOps' /etc/hosts through a conversion.
func (a *Adoption) checkPods(ctx context.Context) error {
	w, err := a.open(ctx, nil)
	if err != nil {
		return err
	}
	nodes, nodesErr := w.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	pods, err := w.kube.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.hostNetwork=true,status.phase=Running"})
	if err = cmp.Or(nodesErr, err); err != nil {
		return err
	}
	if stale := stalePods(nodes.Items, pods.Items, nodeconfig.APIName(a.Name)); len(stale) > 0 {
		return fmt.Errorf("%d pods, such as %s, reach the API by a way of kOps' that would close; restart them first, as with `kubectl rollout restart`",
			len(stale), strings.Join(stale[:min(len(stale), 5)], ", "))
	}
	return nil
}

func stalePods(nodes []corev1.Node, pods []corev1.Pod, apiName string) (stale []string) {
	since := map[string]time.Time{}
	for _, n := range nodes {
		since[n.Name], _ = time.Parse(time.RFC3339, n.Annotations[convertedAnnotation]) // zero for one that was launched as Keelson's
	}
	for _, pod := range pods {
		if pod.CreationTimestamp.Time.Before(since[pod.Spec.NodeName]) && strings.Contains(pod.Spec.String(), apiName) {
			stale = append(stale, pod.Namespace+"/"+pod.Name)
		}
	}
	return stale
}

// checkRecords refuses to remove kOps' DNS controller while it has users, unless external-dns is there for them.
func (a *Adoption) checkRecords(ctx context.Context) error {
	published, err := a.c.Published(ctx)
	if err != nil {
		return err
	}
	if published.Cluster.Spec.ExternalDNS["provider"] == "external-dns" {
		return nil
	}
	if controller, err := a.kopsObjects(ctx, kops.DNSController); err != nil || len(controller) == 0 {
		return err
	}
	w, err := a.open(ctx, nil)
	if err != nil {
		return err
	}
	client, err := metadata.NewForConfig(w.config)
	if err != nil {
		return err
	}
	var users []string
	for _, kind := range []schema.GroupVersionResource{{Version: "v1", Resource: "services"}, {Version: "v1", Resource: "pods"}, {Group: "networking.k8s.io", Version: "v1", Resource: "ingresses"}} {
		list, err := client.Resource(kind).List(ctx, metav1.ListOptions{})
		if err != nil {
			return fmt.Errorf("list %s: %w", kind.Resource, err)
		}
		for _, o := range list.Items {
			own := o.Namespace == metav1.NamespaceSystem && slices.Contains([]string{"kube-apiserver", "kops-controller"}, o.Labels["k8s-app"])
			if o.Annotations[internalAnnotation]+o.Annotations[externalAnnotation] != "" && !own {
				users = append(users, kind.Resource+" "+o.Namespace+"/"+o.Name)
			}
		}
	}
	if len(users) > 0 {
		return fmt.Errorf("kOps' DNS controller would go, and keeps the records of %s; first set spec.externalDns.provider to external-dns, or remove their annotations", strings.Join(users[:min(len(users), 5)], ", "))
	}
	return nil
}

// Finish removes what only kOps' machines needed. The cluster is then like any other.
func (a *Adoption) Finish(ctx context.Context) error {
	if err := a.committed(); err != nil {
		return err
	}
	return a.locked(ctx, "adopt cluster --finish", func(ctx context.Context) error {
		if err := a.MayFinish(ctx); err != nil || a.state().Stage == "" {
			return err
		}
		for _, part := range []func(context.Context) error{a.removeControllers, a.takeNames, a.clear, a.archiveFiles} {
			if err := part(ctx); err != nil {
				return err
			}
		}
		return a.edit(ctx, func(s *state.Adoption) {
			*s = state.Adoption{Inheritance: cloud.Inheritance{Names: s.Names}, Etcd: s.Etcd}
		})
	})
}

func (a *Adoption) removeControllers(ctx context.Context) error {
	a.say("step: remove kOps' controllers")
	objects, err := a.kopsObjects(ctx, kops.Controllers()...)
	if err != nil {
		return err
	}
	return a.removeObjects(ctx, objects)
}

// takeNames leads the names that kOps' DNS controller wrote to the balancer. The machines' own addresses stay open until no client has them.
func (a *Adoption) takeNames(ctx context.Context) error {
	if s := a.state(); s.Annotations[externalAnnotation] == "" && len(s.HeldNames) == 0 {
		return nil
	}
	if a.state().Repointed.IsZero() {
		a.say("step: lead the API's names to its balancer")
		if err := a.edit(ctx, func(s *state.Adoption) { s.HeldNames = nil }); err != nil {
			return err
		}
		if err := update.Sync(ctx, a.c); err != nil {
			return err
		}
		if err := a.edit(ctx, func(s *state.Adoption) { s.Repointed = time.Now().UTC() }); err != nil {
			return err
		}
	}
	return a.until(ctx, func() (string, bool, error) {
		if time.Since(a.state().Repointed) < recordLife {
			return "clients to forget the old records", false, nil
		}
		return "", false, nil
	})
}

func (a *Adoption) clear(ctx context.Context) error {
	a.say("step: remove kOps' templates, policies, rules and queue")
	if err := a.editSpec(ctx, standAlone); err != nil {
		return err
	}
	if err := a.edit(ctx, func(s *state.Adoption) { s.Stage, s.Annotations = cloud.Clearing, nil }); err != nil {
		return err
	}
	if err := cmp.Or(a.ownKeys(ctx), a.publish(ctx)); err != nil { // The commit may have been cut short.
		return err
	}
	return a.Agents.Roll(ctx, a.c)
}

// editSpec changes the Cluster document in the store.
func (a *Adoption) editSpec(ctx context.Context, change func(*document.Document)) error {
	stored, err := specstore.Open(ctx, a.Env, a.Name)
	if err != nil {
		return err
	}
	change(clusterOf(stored.Documents))
	if err := stored.Save(ctx, stored.Documents); err != nil {
		return err
	}
	return a.reread(ctx, func(context.Context) error { return nil })
}

// archiveFiles moves kOps' keys and specs under the private prefix. The fence stays, and so do etcd-manager's backups.
func (a *Adoption) archiveFiles(ctx context.Context) error {
	a.say("step: archive kOps' files")
	entries, err := a.folder().List(ctx, "")
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e store.Entry) bool { return !state.KopsPaths().Contains(e.Key) || e.Key == kops.Config })
	// All are copied before any goes, so that one of the two places is always whole.
	for _, e := range entries {
		data, _, err := store.Read(ctx, a.folder(), e.Key)
		if err == nil {
			_, err = store.Write(ctx, a.archive(), e.Key, data, store.Condition{})
		}
		if err != nil {
			return fmt.Errorf("archive %s: %w", e.Key, err)
		}
	}
	for _, e := range entries {
		if err := a.folder().Delete(ctx, e.Key); err != nil {
			return err
		}
	}
	return nil
}
