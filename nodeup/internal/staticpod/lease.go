package staticpod

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/nodeup/internal/health"
	"github.com/keelson/keelson/nodeup/internal/overlay"
)

// releaseTimeout is a lease's default life, after which there is nothing to gain.
const releaseTimeout = 15 * time.Second

// lease keeps the fields that are not read as they came.
type lease struct {
	Kind       string                     `json:"kind"`
	APIVersion string                     `json:"apiVersion"`
	Metadata   json.RawMessage            `json:"metadata"`
	Spec       map[string]json.RawMessage `json:"spec"`
}

func (l lease) holder() (name string) {
	_ = json.Unmarshal(l.Spec["holderIdentity"], &name) // A lease without one is free.
	return name
}

// releasing has the write of the controller manager's manifest give up the old process's lease, once that process has ended.
// Unlike the scheduler it does not do so itself, and no controller would run until the lease had expired.
func (s Surroundings) releasing(p *Pod, oldDigest string, write func(context.Context) error) func(context.Context) error {
	endpoint := p.leaseOf(s.Host, "127.0.0.1:443")
	return func(ctx context.Context) error {
		if err := write(ctx); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
		defer cancel()
		err := s.awaitExit(ctx, oldDigest, releaseTimeout)
		if err == nil {
			retry, _ := time.ParseDuration(overlay.Value(p.flags, "leader-elect-retry-period", "2s")) // The program names a bad value.
			err = release(ctx, endpoint, retry*5/4)
		}
		if err != nil {
			slog.WarnContext(ctx, "the old controller manager's lease is left to expire", "error", err)
		}
		return nil
	}
}

func getLease(ctx context.Context, endpoint health.Endpoint) (l lease, err error) {
	body, err := endpoint.Get(ctx)
	if err == nil {
		err = json.Unmarshal(body, &l)
	}
	return l, err
}

// release frees a lease that is held under this machine's hostname, and is not renewed for a while: its holder may be the new
// process, or on another machine of that name. The API refuses the write if the lease has changed since it was read.
func release(ctx context.Context, endpoint health.Endpoint, still time.Duration) error {
	hostname, _ := os.Hostname()
	l, err := getLease(ctx, endpoint)
	if err != nil || !strings.HasPrefix(l.holder(), hostname+"_") {
		return err
	}
	wait.Sleep(ctx, still)
	delete(l.Spec, "holderIdentity")
	body, err := json.Marshal(l)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, endpoint.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	transport, err := endpoint.Transport()
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	if err := response.Body.Close(); err != nil || response.StatusCode == http.StatusOK || response.StatusCode == http.StatusConflict {
		return err
	}
	return fmt.Errorf("update the lease: %s", response.Status)
}
