package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/operation/users"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/wait"
)

const (
	pollPeriod = 500 * time.Millisecond
	// stragglerWait is how long a generation that has a quorum waits for its other members, which can join later.
	stragglerWait = 30 * time.Second
	// clientsWait is how long the API and the machines get to start again.
	clientsWait = 5 * time.Minute
)

// Apply asks the machines to restore, and follows them. The caller holds the cluster's lock, and has called Prepare.
// Once asked they go on by themselves, so after an interruption there is only the following to do again.
func (p *Plan) Apply(ctx context.Context, c *access.Cluster) error {
	if !p.Resumed {
		if err := p.request(ctx, c); err != nil {
			return err
		}
	}
	c.Poke(ctx)
	say := progress(c)
	withdrawn, err := p.follow(ctx, c, say)
	if err == nil && len(p.Parts) == 0 {
		return withdrawn
	}
	var keys *pki.Keys
	if err == nil {
		keys, err = p.finish(ctx, c)
	}
	if err != nil {
		return fmt.Errorf("%w\nThe machines continue by themselves. Run the same command to follow them, or call it off with `keelson etcd restore --abort --yes`", err)
	}
	c.Poke(ctx)
	if err := awaitClients(ctx, c, keys.Digest(), say); err != nil {
		return fmt.Errorf("etcd is restored, but %w; `keelson validate cluster` says why", err)
	}
	return withdrawn
}

// request writes the permits last, in one write: until then nothing is stopped.
func (p *Plan) request(ctx context.Context, c *access.Cluster) (err error) {
	if p.keys != nil {
		for _, part := range p.Parts {
			if part.Backup == nil {
				continue
			}
			fmt.Fprintf(c.Env.Progress, "Copying the backup of etcd %s from %s.\n", part.Etcd, p.source)
			if part.permit.Restore.Backup, err = copyBackup(ctx, p.source, part.Backup, Own(c)); err != nil {
				return err
			}
		}
		if err := adoptKeys(ctx, c.State, p.keys); err != nil {
			return fmt.Errorf("bring in the keys of %s: %w", p.source, err)
		}
	}
	kept, err := c.State.RestoredUsers(ctx)
	if err != nil {
		return err
	}
	for _, part := range p.Parts {
		if part.Etcd == mainCluster {
			part.permit.Restore.Users = kept
		}
	}
	var replaced []*state.EtcdPermit
	_, err = c.State.EtcdPermits().Update(ctx, func(all *state.EtcdPermits) error {
		if replaced = nil; all.UID != c.Record.UID {
			*all = state.EtcdPermits{Version: state.Format, UID: c.Record.UID, Clusters: map[string]*state.EtcdPermit{}}
		}
		for _, part := range p.Parts {
			if last := all.Clusters[part.Etcd]; last != nil && last.Generation >= part.Generation && last.Token != part.permit.Token {
				return fmt.Errorf("another restore of etcd %s has just begun", part.Etcd)
			}
			// Members that have switched to a restore which never formed must not be left with it.
			if last := all.Clusters[part.Etcd]; unfinished(last) && last.Token != part.permit.Token {
				if formed, err := p.facts.formed(ctx, c, part.Etcd, last); err != nil {
					return err
				} else if !formed {
					replaced = append(replaced, last)
					all.Abort(part.Etcd)
				}
			}
			all.Clusters[part.Etcd] = part.permit
		}
		return nil
	})
	if err != nil {
		return err
	}
	return markAborted(ctx, c, replaced)
}

// progress returns a function that prints what a subject is doing whenever that changes.
func progress(c *access.Cluster) func(subject, text string) {
	said := map[string]string{}
	return func(subject, text string) {
		if text != said[subject] && text != "" {
			fmt.Fprintf(c.Env.Progress, "%s: %s\n", subject, text)
			said[subject] = text
		}
	}
}

// until calls look until it has nothing to wait for. When ctx ends, the error says what it was waiting for.
func until(ctx context.Context, look func() (waitingFor string)) error {
	end := func() {}
	defer func() { end() }()
	last := wait.Retry(ctx, pollPeriod, func() error {
		if waitingFor := look(); waitingFor != "" {
			end()
			end = live.Await(ctx, waitingFor)
			return errors.New(waitingFor)
		}
		return nil
	})
	if last != nil {
		return fmt.Errorf("stopped waiting for %w: %w", last, context.Cause(ctx))
	}
	return nil
}

// follow returns once every part serves. A recovery that a returning quorum has made needless is taken out
// of the plan, and withdrawn says so.
func (p *Plan) follow(ctx context.Context, c *access.Cluster, say func(subject, text string)) (withdrawn, err error) {
	quorate := map[string]time.Time{}
	err = until(ctx, func() string {
		reports, err := c.Reports(ctx)
		if err = errors.Join(err, reports.Stale); err != nil {
			say("protokube", err.Error())
			return "protokube"
		}
		withdrawn = errors.Join(withdrawn, p.withdrawNeedless(ctx, c, reports.Cluster))
		var waiting []string
		for _, part := range p.Parts {
			s := Summarize(reports.Cluster, part.want)
			restored := s.Quorum && s.Generation == part.Generation
			for _, m := range s.Members {
				if subject := "etcd " + part.Etcd + ", member " + m.Name; restored && m.Healthy && !m.Learner {
					say(subject, fmt.Sprintf("serving generation %d", s.Generation))
				} else {
					say(subject, m.Step)
				}
			}
			if _, seen := quorate[part.Etcd]; restored && !seen {
				quorate[part.Etcd] = time.Now()
			}
			if !restored || !s.Whole() && time.Since(quorate[part.Etcd]) < stragglerWait {
				waiting = append(waiting, "etcd "+part.Etcd)
			} else if !s.Whole() {
				say("etcd "+part.Etcd, "has a quorum; the members that are down will join when they return")
			}
		}
		return strings.Join(waiting, " and ")
	})
	return withdrawn, err
}

// finish has every kubelet and control-plane service restart, and then closes the request.
func (p *Plan) finish(ctx context.Context, c *access.Cluster) (*pki.Keys, error) {
	keys, err := c.State.Keys().Update(ctx, func(keys *pki.Keys) error {
		if slices.ContainsFunc(p.Parts, func(part Part) bool { return part.Etcd == mainCluster }) {
			keys.Restores++
			keys.Serial++
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	_, err = c.State.EtcdPermits().Update(ctx, func(all *state.EtcdPermits) error {
		for _, part := range p.Parts {
			if permit := all.Clusters[part.Etcd]; permit != nil && permit.Token == part.permit.Token {
				permit.Restore.Finished = true
			}
		}
		return nil
	})
	return keys, err
}

// awaitClients waits until the control plane has started again, and the API answers.
func awaitClients(ctx context.Context, c *access.Cluster, trust string, say func(subject, text string)) error {
	ctx, cancel := context.WithTimeout(ctx, clientsWait)
	defer cancel()
	kube, err := c.Kube(ctx)
	if err != nil {
		return err
	}
	say("Kubernetes", "restarting the control plane and the kubelets, so that none keeps what it knew")
	return until(ctx, func() string {
		reports, err := c.Reports(ctx)
		if errors.Join(err, reports.Stale) != nil {
			return "protokube"
		}
		for id, agent := range reports.Agents() {
			if agent.Connected && agent.Role != nodeconfig.Worker && agent.Report.Pause == nil && agent.Report.Trust != trust {
				return "machine " + id + " to restart its services"
			}
		}
		asking, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		if err := kube.Discovery().RESTClient().Get().AbsPath("/readyz").Do(asking).Error(); err != nil {
			return fmt.Sprintf("the API (%.200s)", err)
		}
		if err := users.Sweep(asking, c); err != nil {
			return fmt.Sprintf("the removal of deleted users (%.200s)", err)
		}
		return ""
	})
}
