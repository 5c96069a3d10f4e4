package adopt

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/keelson/keelson/controlplane/internal/operation/update"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/drain"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/wait"
)

// pause lies between two looks. It grows with the length of a wait.
var pause = wait.Backoff{Min: 200 * time.Millisecond, Max: 5 * time.Second}

// until calls look until it has nothing to wait for. Its errors are waited out too, since machines and API servers come and go.
// The time starts again whenever look says that it has made progress.
func (a *Adoption) until(ctx context.Context, look func() (waiting string, progress bool, err error)) error {
	defer a.Out.Clear()
	since := time.Now()
	for round := range wait.Rounds(ctx) {
		waiting, progress, err := look()
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			waiting, progress = "another try, after: "+err.Error(), false
		}
		switch {
		case progress:
			since = time.Now()
			continue
		case waiting == "":
			return nil
		case time.Since(since) > a.Timeout:
			return fmt.Errorf("waited %s (--timeout) for %s\nRun the command again to go on", a.Timeout, waiting)
		}
		a.Out.Show([]string{"waiting for " + waiting})
		round.Pause = pause.Clamp(time.Since(since) / 10)
	}
	return context.Cause(ctx)
}

// drive takes the machines to the side that the record names.
func (a *Adoption) drive(ctx context.Context) error {
	// A run that was killed may have stored an intent that the cloud has not seen.
	if err := update.Sync(ctx, a.c); err != nil {
		return err
	}
	w, err := a.open(ctx, nil)
	if err != nil {
		return err
	}
	var last step
	unsynced := false
	return a.until(ctx, func() (string, bool, error) {
		if unsynced {
			if err := update.Sync(ctx, a.c); err != nil {
				return "", false, err
			}
			unsynced = false
		}
		seen, err := w.observe(ctx)
		todo := next(seen)
		if err != nil || todo.action == done || todo.action == keepWaiting {
			return todo.says, false, err
		}
		repeated := todo == last
		if last = todo; !repeated {
			a.say("step: %s", todo.says)
		}
		unsynced = todo.action == switchGroup || todo.action == switchJoins
		if err := a.do(ctx, w, seen, todo); err != nil || !repeated {
			return "", true, err
		}
		if len(seen.leaving) > 0 {
			return "pods to leave: " + strings.Join(seen.leaving[:min(len(seen.leaving), 5)], ", "), false, nil
		}
		return "this to take effect: " + todo.says, false, nil
	})
}

// do carries out a step. Each may be repeated.
func (a *Adoption) do(ctx context.Context, w *watcher, seen observed, todo step) error {
	m := todo.machine
	switch todo.action {
	case label:
		return w.editNode(ctx, m.Node, func(n *corev1.Node) { metav1.SetMetaDataLabel(&n.ObjectMeta, inheritedLabel, "") })
	case choose:
		return a.edit(ctx, func(s *state.Adoption) { s.Replacing, s.Drained = m.ID, false })
	case drainNode:
		return cmp.Or(w.editNode(ctx, m.Node, drain.Roll.Cordon), drain.Evict(ctx, w.kube.CoreV1(), w.pods))
	case deregister:
		if drainer, ok := w.infra.Capabilities().Balancer.(cloud.Drainer); ok {
			return drainer.Deregister(ctx, m)
		}
	case markDrained:
		return a.edit(ctx, func(s *state.Adoption) { s.Drained = true })
	case switchGroup:
		return a.edit(ctx, func(s *state.Adoption) { switchGroups(s, m.Group) })
	case switchJoins:
		return a.edit(ctx, func(s *state.Adoption) {
			for _, g := range seen.groups {
				if s.Joining = !s.Aborting; g.Role != nodeconfig.ControlPlane {
					switchGroups(s, g.Name)
				}
			}
		})
	case terminate:
		return w.infra.Remove(ctx, m, false)
	case forget:
		// Without an API, the cloud's controller removes the Node later.
		if seen.noAPI == nil {
			if err := w.kube.CoreV1().Nodes().Delete(ctx, m.Node, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
		return a.edit(ctx, func(s *state.Adoption) { s.Replacing, s.Drained = "", false })
	}
	return nil
}

func switchGroups(s *state.Adoption, group string) {
	if s.Switched = slices.DeleteFunc(s.Switched, func(name string) bool { return name == group }); !s.Aborting {
		s.Switched = append(s.Switched, group)
	}
}

// editNode does nothing for a Node that is gone.
func (w *watcher) editNode(ctx context.Context, name string, change func(*corev1.Node)) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		n, err := w.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			change(n)
			_, err = w.kube.CoreV1().Nodes().Update(ctx, n, metav1.UpdateOptions{})
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func unlabel(n *corev1.Node) { delete(n.Labels, inheritedLabel) }
