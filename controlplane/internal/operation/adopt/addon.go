package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"

	"github.com/keelson/keelson/channels"
	"github.com/keelson/keelson/controlplane/internal/operation/adopt/kops"
	"github.com/keelson/keelson/controlplane/internal/operation/settle"
	"github.com/keelson/keelson/controlplane/internal/operation/update"
	"github.com/keelson/keelson/controlplane/internal/revision/chart"
	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/internal/stored/manifest"
	"github.com/keelson/keelson/internal/stored/store"
)

// AddonPlan is what taking over one addon does to the cluster's objects.
type AddonPlan struct {
	Addon   string            `json:"addon"`
	Changes []channels.Change `json:"changes"`
	// Refusal is what the API server has against it, if anything.
	Refusal string `json:"refusal,omitempty"`

	// replaced are kOps' objects that Keelson's addon lacks.
	replaced []*unstructured.Unstructured
}

func manage(addon string) func(*document.Document) {
	return func(doc *document.Document) {
		drop(doc, "unmanagedAddons", func(n *yaml.Node) bool { return n.Value == addon })
	}
}

// PlanAddon has the API server try Keelson's addon on kOps' objects, in a dry run.
func (a *Adoption) PlanAddon(ctx context.Context, addon string) (*AddonPlan, error) {
	if err := a.committed(); err != nil {
		return nil, err
	}
	if reason := map[string]string{
		"calico":                       "it is another installation, with other tunnels",
		"aws-load-balancer-controller": "it has no rights over balancers without the cluster's tag, which kOps' does not set",
	}[addon]; reason != "" {
		return nil, fmt.Errorf("the %s that Keelson installs cannot take over from kOps', since %s; leave it unmanaged", addon, reason)
	}
	docs, err := cluster.Stored(a.Name, a.c.Record.Documents)
	if err != nil {
		return nil, err
	}
	manage(addon)(clusterOf(docs))
	set, found := cluster.Parse(docs, cluster.Options{Providers: a.Env.Providers})
	if err := found.Err(); err != nil {
		return nil, err
	}
	u, err := update.Prepare(ctx, a.c, set)
	if err != nil {
		return nil, err
	}
	wanted, err := chart.Objects(u.Next.Addons, addon)
	if err != nil {
		return nil, fmt.Errorf("%w; still kOps' are: %s", err, strings.Join(set.Cluster.Spec.UnmanagedAddons, ", "))
	}
	p := &AddonPlan{Addon: addon, Changes: []channels.Change{}}
	if err := a.dryRun(ctx, p, u.Next.Addons); err != nil {
		return nil, err
	}
	if p.replaced, err = a.kopsObjects(ctx, kops.Counterpart(addon)); err != nil {
		return nil, err
	}
	p.replaced = slices.DeleteFunc(p.replaced, func(theirs *unstructured.Unstructured) bool {
		return slices.ContainsFunc(wanted, func(o *unstructured.Unstructured) bool {
			return o.GetKind() == theirs.GetKind() && o.GetName() == theirs.GetName()
		})
	})
	for _, o := range p.replaced {
		p.Changes = append(p.Changes, channels.Change{Action: "delete", Object: o.GetKind() + " " + o.GetName(), Note: "only kOps has it"})
	}
	return p, nil
}

func (a *Adoption) dryRun(ctx context.Context, p *AddonPlan, files map[string][]byte) error {
	w, err := a.open(ctx, nil)
	if err != nil {
		return err
	}
	client, err := channels.New(w.config, channels.Options{Owner: "keelson"})
	if err != nil {
		return err
	}
	statuses, err := client.Plan(ctx, channels.Source{Files: files})
	for _, status := range statuses {
		if status.Name != p.Addon {
			continue
		}
		if p.Changes = append(p.Changes, status.Changes...); status.Failed {
			p.Refusal = status.Reason
		}
	}
	return err
}

// TakeAddon publishes an addon whose dry run has passed, and once it is healthy removes what only kOps had of it.
func (a *Adoption) TakeAddon(ctx context.Context, p *AddonPlan) error {
	return a.locked(ctx, "adopt addon", func(ctx context.Context) error {
		if err := a.editSpec(ctx, manage(p.Addon)); err != nil {
			return err
		}
		if err := a.publish(ctx); err != nil {
			return err
		}
		if _, err := settle.Wait(ctx, a.c, a.Timeout, a.Out); err != nil {
			return err
		}
		return a.removeObjects(ctx, p.replaced)
	})
}

// kopsObjects returns those of kOps' addons, without what holds data.
func (a *Adoption) kopsObjects(ctx context.Context, names ...string) ([]*unstructured.Unstructured, error) {
	objects, err := kops.AddonObjects(ctx, a.folder(), names...)
	if errors.Is(err, store.ErrNotFound) {
		objects, err = kops.AddonObjects(ctx, a.archive(), names...)
	}
	return slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool {
		return manifest.HoldsData(o.GroupVersionKind().GroupKind()) || o.GetKind() == "Secret" || o.GetKind() == "StorageClass"
	}), err
}

// removeObjects deletes objects of kOps' addons, and waits until their pods are gone.
func (a *Adoption) removeObjects(ctx context.Context, objects []*unstructured.Unstructured) error {
	w, err := a.open(ctx, nil)
	if err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(w.config)
	if err != nil {
		return err
	}
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(w.kube.Discovery()))
	return a.until(ctx, func() (waiting string, _ bool, _ error) {
		for _, o := range objects {
			mapping, err := mapper.RESTMapping(o.GroupVersionKind().GroupKind())
			if meta.IsNoMatchError(err) {
				continue
			} else if err != nil {
				return "", false, err
			}
			namespace := ""
			if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
				namespace = cmp.Or(o.GetNamespace(), metav1.NamespaceSystem)
			}
			// A controller that outlived its Deployment could undo what follows.
			policy := metav1.DeletePropagationBackground
			if o.GetKind() == "Deployment" || o.GetKind() == "DaemonSet" {
				policy = metav1.DeletePropagationForeground
			}
			err = client.Resource(mapping.Resource).Namespace(namespace).Delete(ctx, o.GetName(), metav1.DeleteOptions{PropagationPolicy: &policy})
			if err == nil && policy == metav1.DeletePropagationForeground {
				waiting = "the pods of " + o.GetKind() + " " + o.GetName() + " to end"
			} else if err != nil && !apierrors.IsNotFound(err) {
				return "", false, fmt.Errorf("delete %s %s: %w", o.GetKind(), o.GetName(), err)
			}
		}
		return waiting, false, nil
	})
}
