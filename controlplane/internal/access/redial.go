package access

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/keelson/keelson/controlplane/internal/live"
)

const apiDialTimeout = 30 * time.Second

// redialAfterTimeouts drops a config's connections whenever a call is not answered in time. An API server that has
// lost its etcd member keeps its connections alive and answers nothing, and a balancer steers only new ones.
func redialAfterTimeouts(config *rest.Config) *rest.Config {
	if config.Dial == nil {
		config.Dial = (&net.Dialer{Timeout: apiDialTimeout}).DialContext
	}
	dialer := connrotation.NewDialer(config.Dial)
	config.Dial = dialer.DialContext
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return redialer{next, dialer} })
	return config
}

type redialer struct {
	next   http.RoundTripper
	dialer *connrotation.Dialer
}

func (r redialer) RoundTrip(req *http.Request) (*http.Response, error) {
	defer live.Await(req.Context(), "the Kubernetes API")()
	resp, err := r.next.RoundTrip(req)
	deadline, limited := req.Context().Deadline()
	switch {
	case err == nil && resp.StatusCode == http.StatusGatewayTimeout,
		errors.Is(err, context.DeadlineExceeded), err != nil && limited && !time.Now().Before(deadline):
		r.dialer.CloseAll()
	}
	return resp, err
}

// WrappedRoundTripper lets client-go cancel a request that has timed out. Without it, each prints a warning.
func (r redialer) WrappedRoundTripper() http.RoundTripper { return r.next }
