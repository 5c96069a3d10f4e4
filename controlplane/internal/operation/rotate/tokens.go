package rotate

import (
	"slices"
	"time"
)

const (
	// A kubelet renews a token at 80% of its lifetime, and after a day at the latest.
	renewalShare, renewalLimit = 0.8, 24 * time.Hour
	// rereadTime is what the kubelet needs to write the new token, and a client to read it.
	rereadTime = 5 * time.Minute
	never      = 100 * 365 * 24 * time.Hour
)

// kubeState is what in Kubernetes depends on the keys.
type kubeState struct {
	// rootCA is the bundle that pods are given.
	rootCA  string
	secrets []tokenSecret
	addons  []workload
	pods    []pod
}

// tokenSecret is a Secret with a service-account token, which never expires.
type tokenSecret struct {
	namespace, name string
	// current says that the key which now signs made the token, and empty that there is none yet.
	current, empty bool
}

// workload is an addon's Deployment, DaemonSet or StatefulSet that replaces its pods when its template changes.
type workload struct {
	resource, namespace, name string
	// restartedFor is the digest of the keys that it was last restarted for.
	restartedFor string
}

// pod is one that runs or will.
type pod struct {
	namespace, name, uid string
	// owner is its controller's UID, if it has one.
	owner            string
	addon            bool
	created          time.Time
	ready, departing bool
	// tokenLife is that of its longest-lived projected token, and usesSecret says that it reads a tokenSecret.
	tokenLife  time.Duration
	usesSecret bool
	// restarted says that an addon's restart for these keys made it, whichever API server's clock dated it.
	restarted bool
}

// holdsOldUntil returns when the pod is sure to have no token from before a time.
func (p pod) holdsOldUntil(switched time.Time) time.Time {
	switch {
	case p.restarted || p.created.After(switched):
		return time.Time{}
	case p.usesSecret:
		return switched.Add(never)
	case p.tokenLife > 0:
		return switched.Add(min(time.Duration(renewalShare*float64(p.tokenLife)), renewalLimit) + rereadTime)
	}
	return time.Time{}
}

// renewTokens returns the step after every API server has begun to sign with the new key.
func renewTokens(w snapshot, evict bool) step {
	switched := w.keys.Rotation.Loaded
	var s step
	for _, secret := range w.kube.secrets {
		if secret.empty && switched.IsZero() {
			s.obstacles = append(s.obstacles, Obstacle{"secret " + secret.namespace + "/" + secret.name, "has not been given its new token yet"})
		} else if !secret.current && !secret.empty {
			s.action, s.secrets = reissueTokens, append(s.secrets, secret)
		}
	}
	if len(s.secrets)+len(s.obstacles) > 0 {
		return s
	}
	if switched.IsZero() {
		return step{action: markLoaded}
	}
	// Pods are dated in whole seconds, so one that was made in the second of the switch would count as old.
	if w.now.Before(switched.Truncate(time.Second).Add(time.Second)) {
		return step{obstacles: []Obstacle{{"the control plane's clock", "has not yet passed the second in which the new key began to sign"}}}
	}
	digest := w.keys.Digest()
	if due := slices.DeleteFunc(slices.Clone(w.kube.addons), func(a workload) bool { return a.restartedFor == digest }); len(due) > 0 {
		return step{action: restartAddons, addons: due}
	}
	return replacePods(w.kube.pods, switched, w.now, evict)
}

// replacePods evicts one pod of a controller at a time, and the next when the last one's replacement is ready.
func replacePods(pods []pod, switched, now time.Time, evict bool) step {
	busy := map[string]bool{}
	for _, p := range pods {
		busy[p.owner] = busy[p.owner] || p.departing || (!p.ready && p.created.After(switched))
	}
	var s step
	moving := false
	for _, p := range pods {
		until := p.holdsOldUntil(switched)
		if !until.After(now) || p.addon && p.departing { // An addon's pod needs no token to end.
			continue
		}
		reason := "may hold an old token until " + until.UTC().Format(time.RFC3339)
		if p.usesSecret {
			reason = "has read an old token from a Secret"
		}
		switch {
		case p.addon || p.departing:
			reason, moving = "is being restarted", true
		case p.owner == "":
			reason += ", and has no controller that would restart it"
		case evict:
			reason, moving = "is being restarted", true
			if !busy[p.owner] {
				s.evict, busy[p.owner] = append(s.evict, p), true
			}
		}
		s.obstacles = append(s.obstacles, Obstacle{"pod " + p.namespace + "/" + p.name, reason})
		if until.After(s.idleUntil) {
			s.idleUntil = until
		}
	}
	if len(s.obstacles) == 0 {
		return step{action: advance}
	}
	if moving {
		s.idleUntil = time.Time{}
	}
	return s
}
