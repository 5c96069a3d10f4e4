package staticpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/health"
	"github.com/keelson/keelson/nodeup/internal/layout"
	"github.com/keelson/keelson/nodeup/internal/overlay"
)

// startup is how long a running container may take to answer.
const startup = time.Minute

// ProbeEtcd reports whether each etcd cluster that the API server uses has a member that serves it.
func (p *Pod) ProbeEtcd(ctx context.Context, h *host.Host) error {
	clusters := []string{strings.ReplaceAll(overlay.Value(p.flags, "etcd-servers", ""), ",", ";")}
	for override := range strings.SplitSeq(overlay.Value(p.flags, "etcd-servers-overrides", ""), ",") {
		if _, members, ok := strings.Cut(override, "#"); ok {
			clusters = append(clusters, members)
		}
	}
	for _, members := range clusters {
		var err error
		for member := range strings.SplitSeq(members, ";") {
			endpoint := health.Endpoint{
				URL:  member + "/readyz",
				Pair: h.Path(layout.APIServer.Pair(wire.CertEtcdClient)),
				CA:   h.Path(layout.APIServer.Bundle(pki.EtcdClients)),
			}
			if err = endpoint.Probe(ctx); err == nil {
				break
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Probe reports whether whatever listens on the pod's port is ready.
func (p *Pod) Probe(ctx context.Context, h *host.Host) error {
	endpoint := health.Endpoint{URL: "https://" + net.JoinHostPort(p.address(), strconv.Itoa(p.port))}
	if p.Name != layout.APIServer {
		endpoint.URL += "/healthz"
		return endpoint.Probe(ctx)
	}
	endpoint.URL += "/readyz"
	endpoint.Pair, endpoint.CA = h.Path(layout.Kubelet.Pair(wire.CertKubelet)), h.Path(layout.Kubelet.Bundle(pki.Kubernetes))
	return endpoint.Probe(ctx)
}

// probeAsClient reports whether the API server is ready where its clients look for it, whatever its flags say.
func (p *Pod) probeAsClient(ctx context.Context, h *host.Host) error {
	for _, address := range p.expectedAt {
		if err := p.asClient(h, address).Probe(ctx); err != nil {
			return fmt.Errorf("its clients cannot use it at %s: %w", address, err)
		}
	}
	return nil
}

func (p *Pod) asClient(h *host.Host, address string) health.Endpoint {
	return health.Endpoint{
		URL: "https://" + address + "/readyz", ServerName: p.serverName,
		Pair: h.Path(layout.Kubelet.Pair(wire.CertKubelet)), CA: h.Path(layout.Kubelet.Bundle(pki.Kubernetes)),
	}
}

// ProbeAccess reports whether this API server lets a component read its lease. One that is refused waits seconds to ask again.
func (p *Pod) ProbeAccess(ctx context.Context, h *host.Host, component *Pod) error {
	return component.leaseOf(h, net.JoinHostPort(p.address(), strconv.Itoa(p.port))).Admits(ctx)
}

// leaseOf returns the lease that elects this component's leader, at an API server.
func (p *Pod) leaseOf(h *host.Host, server string) health.Endpoint {
	return health.Endpoint{
		URL:  "https://" + server + "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/" + string(p.Name),
		Pair: h.Path(p.Name.Pair(string(p.Name))), CA: h.Path(p.Name.Bundle(pki.Kubernetes)),
	}
}

// Checks returns the health of each pod. Only the pod of the current manifest counts, and a pod is not
// blamed while what it depends on is down: etcd for the API server, and the API server for the others.
func Checks(ctx context.Context, h *host.Host, runtime Runtime, pods []*Pod) []health.Check {
	checks := make([]health.Check, len(pods))
	for i, p := range pods {
		cause := report.ComponentFailed
		if p.Name == layout.APIServer {
			cause = report.APIServerFailed
		}
		check, rejected := p.check(ctx, h, runtime, cause)
		if check.Err != nil && p.standby != nil { // It writes to etcd in the new version's formats too.
			standby, _ := p.standby.check(ctx, h, runtime, cause)
			check.Serving = check.Serving || standby.Serving
		}
		switch {
		case check.Err == nil || rejected:
		case i > 0 && checks[0].Err != nil:
			check.Err, check.Crashing = health.Waiting(report.CauseOf(checks[0].Err, cause), "the API server", nil), false
		case i == 0:
			if err := p.ProbeEtcd(ctx, h); err != nil && p.usesOurEtcd() {
				check.Err, check.Crashing = health.Waiting(report.EtcdNoQuorum, "etcd", err), false
			}
		}
		checks[i] = check
	}
	return checks
}

// usesOurEtcd is false if the spec points the API server elsewhere, in which case that may be the fault.
func (p *Pod) usesOurEtcd() bool {
	servers := overlay.Value(p.flags, "etcd-servers", "")
	return strings.Contains(servers, "//127.0.0.1:") || strings.Contains(servers, "//localhost:") || strings.Contains(servers, nodeconfig.EtcdDomain)
}

// check also reports whether the program refused its command line, which no outage explains.
func (p *Pod) check(ctx context.Context, h *host.Host, runtime Runtime, cause report.Cause) (check health.Check, rejected bool) {
	check.Name = string(p.Name)
	run, err := runtime.LatestRun(ctx, digestLabel, p.digest)
	switch {
	case err != nil:
		check.Err = health.Waiting(report.ContainerdFailed, "containerd", err)
	case run == nil:
		// Until the manifest is replaced, only the standby runs the new settings, and its faults are theirs.
		if p.standby != nil {
			if check, rejected = p.standby.check(ctx, h, runtime, cause); check.Err != nil {
				return check, rejected
			}
		}
		check.Err = health.Waiting(cause, "the kubelet to start "+check.Name, nil)
	case !run.Running && strings.Contains(strings.ToLower(run.Words), "leaderelection lost"):
		// A leader exits by design when its API server restarts, so two changes within a minute look like a crash loop.
		check.Err = health.Waiting(cause, "the kubelet to start "+check.Name+" again, after it lost its lease", nil)
	case !run.Running:
		check.Err = report.Because(cause, fmt.Errorf("%s exited with status %d: %s", p.Name, run.ExitCode, run.Words))
		rejected = strings.HasPrefix(run.Words, "Error: unknown flag") || strings.HasPrefix(run.Words, "Error: invalid argument")
		check.Crashing = rejected || run.Attempt > 0 && run.Lasted < startup
	default:
		err := p.Probe(ctx, h)
		_, unready := errors.AsType[*health.StatusError](err)
		if check.Serving = err == nil || unready; err == nil {
			err = p.probeAsClient(ctx, h)
		}
		if err != nil && h.Now().Sub(run.Started) < startup {
			check.Err = health.Waiting(cause, check.Name+" to answer", err)
		} else if err != nil {
			check.Err = report.Because(cause, fmt.Errorf("%s is not ready: %w; its log says: %s", p.Name, err, cmp.Or(run.LastErrors(), "nothing")))
		}
	}
	return check, rejected
}
