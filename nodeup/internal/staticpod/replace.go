package staticpod

import (
	"context"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/nodeup/internal/kubelet"
)

const (
	replacePause = 50 * time.Millisecond
	// kubeletStart is how long a new kubelet takes to find its pods' volumes. If a pod's manifest goes before that,
	// the kubelet may wait two minutes for them, and keeps the pod's name meanwhile.
	kubeletStart = 4 * time.Second
	// How long the kubelet takes to clear away a pod whose container has ended. It looks at containers each second and
	// at volumes three times a second, and its housekeeping may remove the cgroup before either.
	leastCleanup, mostCleanup = 1800 * time.Millisecond, 4 * time.Second
)

// inTurn has a write wait until the kubelet has finished with the pod that it replaces. Given the new manifest at once,
// the kubelet would find the pod's name still taken, and try again only after 10 to 15 seconds.
// The write follows whatever else happens, and after a crash the next pass finds the file missing.
func (s Surroundings) inTurn(p *Pod, oldDigest string, write func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		uid, err := s.Runtime.PodUID(ctx, digestLabel, oldDigest)
		if state, err := s.Host.Systemd.State(ctx, kubelet.Unit); uid != "" && err == nil && !state.Down() {
			wait.Sleep(ctx, min(kubeletStart-s.Host.Now().Sub(state.Started), kubeletStart))
		}
		if uid == "" || err != nil || s.Host.Remove(p.manifest.Path) != nil {
			return write(ctx)
		}
		// The pod's cgroup is the last thing that the kubelet removes.
		hasCgroup := func(class string) bool {
			state, err := s.Host.Systemd.State(ctx, "kubepods-"+class+"pod"+uid+".slice")
			return err == nil && !state.Down()
		}
		if s.awaitExit(ctx, oldDigest, p.grace()) == nil {
			cleanup, cancel := context.WithTimeout(ctx, mostCleanup)
			defer cancel()
			wait.Sleep(ctx, leastCleanup-2*replacePause)
			_ = wait.Until(cleanup, replacePause, func() (bool, error) {
				return !slices.ContainsFunc([]string{"burstable-", "besteffort-", ""}, hasCgroup), nil
			})
			wait.Sleep(ctx, 2*replacePause)
		}
		return write(context.WithoutCancel(ctx))
	}
}

func (s Surroundings) awaitExit(ctx context.Context, digest string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return wait.Until(ctx, replacePause, func() (bool, error) {
		running, err := s.Runtime.Running(ctx, digestLabel, digest)
		return !running, err
	})
}
