package rotate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/wait"
)

const (
	kubeTimeout = time.Minute
	// shown is how many obstacles are named at a time.
	shown = 10
)

// Rotation rotates one cluster's keys.
type Rotation struct {
	Cluster *access.Cluster
	Cloud   cloud.Infra
	// RestartPods evicts the pods that may hold old tokens, in place of waiting for their kubelets to renew them.
	RestartPods bool
	// Timeout bounds each stage.
	Timeout time.Duration

	kube    kubernetes.Interface
	kubeFor string
}

// Status is where a rotation stands.
type Status struct {
	// Stage is empty if no rotation has begun.
	Stage     pki.Stage  `json:"stage"`
	Obstacles []Obstacle `json:"waitingFor"`
}

// Describe says what a stage does.
func Describe(s pki.Stage) string {
	return map[pki.Stage]string{
		pki.Trusting:    "Stage 1 of 3: trust new keys beside the old ones. etcd, API servers and kubelets restart in turn.",
		pki.Issuing:     "Stage 2 of 3: issue every certificate and token from the new keys. Addons' pods restart too.",
		pki.Distrusting: "Stage 3 of 3: distrust the old keys. Every kubeconfig and token from before stops working.",
	}[s]
}

// Preview changes nothing.
func (r *Rotation) Preview(ctx context.Context) (Status, error) {
	w, err := r.observe(ctx)
	if err != nil {
		return Status{}, err
	}
	return Status{stage(w.keys), append([]Obstacle{}, next(w, false).obstacles...)}, nil
}

// Run begins a rotation, or takes up one that has begun, and returns when it is over. The caller holds the cluster's lock.
func (r *Rotation) Run(ctx context.Context) error {
	progress := r.Cluster.Env.Progress
	var (
		current  pki.Stage
		deadline = time.Now().Add(r.Timeout)
		said     string
	)
	for round := range wait.Rounds(ctx) {
		w, err := r.observe(ctx)
		if err != nil {
			return err
		}
		if now := stage(w.keys); now != current {
			current, deadline = now, time.Now().Add(r.Timeout)
			fmt.Fprintln(progress, Describe(now))
			if err := r.publishKeys(ctx); err != nil {
				return err
			}
		}
		s := next(w, r.RestartPods)
		if err := r.actOnStore(ctx, s, w); err != nil {
			return err
		}
		obstacles := append(r.actOnKube(ctx, s, w.keys.Digest()), s.obstacles...)
		if s.action == advance && current == pki.Distrusting {
			return nil
		}
		if len(obstacles) == 0 && (s.action == advance || time.Now().Before(deadline)) {
			continue
		}
		list := name(obstacles)
		if !s.idleUntil.IsZero() && s.idleUntil.Sub(w.now) > time.Until(deadline) {
			return fmt.Errorf("both the old and the new keys stay trusted, because of:\n%s\n"+
				"Run the command again when that time has passed or those pods are gone, or add --restart-pods", list)
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up after %s; run the command again to continue. It was waiting for:\n%s", r.Timeout, list)
		}
		if list != said {
			said = list
			fmt.Fprintf(progress, "Waiting for:\n%s\n", list)
		}
		round.Pause = 300*time.Millisecond + time.Duration(len(w.machines))*5*time.Millisecond
	}
	return fmt.Errorf("%w; run the command again to continue", context.Cause(ctx))
}

// publishKeys tells a cloud that verifies service-account tokens which keys are trusted. Each stage begins with it, also when it is taken up again.
func (r *Rotation) publishKeys(ctx context.Context) error {
	if publish := r.Cloud.Capabilities().PublishKeys; publish != nil {
		if err := publish(ctx); err != nil {
			return fmt.Errorf("publish the service-account keys: %w; run the command again to continue", err)
		}
	}
	return nil
}

func name(obstacles []Obstacle) string {
	var lines []string
	for _, o := range obstacles[:min(len(obstacles), shown)] {
		lines = append(lines, "  "+o.Name+": "+strings.Join(strings.Fields(o.Reason), " "))
	}
	if more := len(obstacles) - shown; more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more; the command without --yes lists all", more))
	}
	return strings.Join(lines, "\n")
}

// observe fails only if the store does. All else may be down for a while, as services restart.
func (r *Rotation) observe(ctx context.Context) (snapshot, error) {
	keys, err := r.Cluster.Keys(ctx)
	if err != nil {
		return snapshot{}, err
	}
	join, _, err := r.Cluster.State.Join().GetOrZero(ctx)
	if err != nil {
		return snapshot{}, err
	}
	w := snapshot{keys: keys, joinCA: join.CA}
	reports, err := r.Cluster.Reports(ctx)
	// After the reports, so that a machine which has only just joined is among them.
	groups, groupsErr := r.Cloud.Groups(ctx)
	w.reports, w.blind = reports.Cluster, cmp.Or(reports.Stale, err, groupsErr)
	for _, g := range groups {
		w.machines = append(w.machines, g.Machines...)
	}
	slices.SortFunc(w.machines, func(a, b cloud.Machine) int { return strings.Compare(a.ID, b.ID) })
	for _, k := range reports.Protokubes {
		if k.Time.After(w.now) {
			w.now = k.Time
		}
	}
	if len(lagging(w)) > 0 {
		return w, nil
	}
	if digest := keys.Digest(); digest != r.kubeFor {
		if r.kube, err = r.Cluster.Kube(ctx); err != nil {
			return w, err
		}
		r.kubeFor = digest
	}
	ctx, cancel := context.WithTimeout(ctx, kubeTimeout)
	defer cancel()
	w.kube, w.noKube = observeKube(ctx, r.kube, keys)
	return w, nil
}

func (r *Rotation) actOnStore(ctx context.Context, s step, w snapshot) (err error) {
	switch s.action {
	case publishJoinCA:
		_, err = r.Cluster.State.Join().Update(ctx, func(join *nodeconfig.Join) error {
			join.Version, join.CA = state.Format, string(w.keys.Bundle(pki.Wire))
			return nil
		})
	case advance, markLoaded:
		_, err = r.Cluster.State.Keys().Update(ctx, func(keys *pki.Keys) error {
			if keys.Serial != w.keys.Serial || stage(keys) != stage(w.keys) {
				return errors.New("the cluster's keys were changed by someone else; run the command again")
			}
			if s.action == markLoaded {
				keys.Rotation.Loaded = w.now
				return nil
			}
			return keys.Advance(time.Now())
		})
		r.Cluster.Poke(ctx)
	default:
	}
	return err
}
