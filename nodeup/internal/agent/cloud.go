package agent

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/keelson/keelson/nodeup/internal/record"
)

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

func (a *Agent) awaitNotice(ctx context.Context) {
	for ctx.Err() == nil {
		if notice, err := a.Metadata.Notice(ctx); err == nil {
			a.Log.Warn("the cloud will take this machine", "kind", notice.Kind, "deadline", notice.Deadline)
			a.board.edit(func(b *shown) { b.notice = &notice })
			poke(a.resend)
			return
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
