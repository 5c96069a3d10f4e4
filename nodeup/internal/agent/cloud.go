package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/keelson/keelson/internal/report"
	"github.com/keelson/keelson/nodeup/internal/record"
)

// noticeLapse is how long the cloud must be silent for its notice to count as withdrawn.
const noticeLapse = time.Minute

// identify asks the cloud at every start, since a stopped machine may come back with another address.
func (a *Agent) identify(ctx context.Context) {
	began := a.Host.Now()
	a.persist(ctx, troubleMetadata, func() error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		self, err := a.Metadata.Self(ctx)
		if err != nil {
			return fmt.Errorf("read the machine's metadata: %w", err)
		}
		a.update(func(r *record.Record) { r.Self = self })
		a.step("metadata", began)
		return nil
	})
}

// awaitNotice goes on after a notice, which a more urgent one may replace and the cloud may withdraw.
func (a *Agent) awaitNotice(ctx context.Context) {
	var standing report.Notice
	for ctx.Err() == nil {
		within, cancel := ctx, func() {}
		if standing.Kind != "" {
			within, cancel = context.WithTimeout(ctx, noticeLapse)
		}
		notice, err := a.Metadata.Notice(within)
		lapsed := errors.Is(within.Err(), context.DeadlineExceeded)
		cancel()
		if (err == nil || lapsed) && notice.Kind != standing.Kind {
			standing = notice
			a.Log.Warn("the cloud's notice for this machine has changed", "kind", notice.Kind, "deadline", notice.Deadline)
			a.board.edit(func(b *shown) {
				if b.notice = nil; notice.Kind != "" {
					b.notice = &notice
				}
			})
			poke(a.resend)
		}
		wait(ctx, nil, 5*time.Second)
	}
}

// transport follows the proxy of the config whose assets are being fetched.
func (a *Agent) transport() http.RoundTripper {
	if a.Transport != nil {
		return a.Transport
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.Proxy = func(req *http.Request) (*url.URL, error) {
		proxy := a.proxy.Load()
		if proxy == nil {
			return http.ProxyFromEnvironment(req)
		}
		config := httpproxy.Config{HTTPProxy: proxy.URL, HTTPSProxy: proxy.URL, NoProxy: strings.Join(proxy.NoProxy, ",")}
		return config.ProxyFunc()(req.URL)
	}
	return transport
}
