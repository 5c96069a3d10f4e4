package access

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

func TestAClientLeavesAnAPIServerThatAnswersNothing(t *testing.T) {
	for name, stuck := range map[string]http.HandlerFunc{
		"it hangs":     func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"it times out": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGatewayTimeout) },
	} {
		t.Run(name, func(t *testing.T) {
			// The first connection stands for the server without etcd, and any later one for a healthy server.
			var first atomic.Value
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if first.CompareAndSwap(nil, r.RemoteAddr); first.Load() == r.RemoteAddr {
					stuck(w, r)
				}
			}))
			server.EnableHTTP2 = true
			server.StartTLS()
			defer server.Close()
			client, err := rest.HTTPClientFor(redialAfterTimeouts(&rest.Config{
				Host: server.URL, Timeout: time.Second, TLSClientConfig: rest.TLSClientConfig{Insecure: true},
			}))
			if err != nil {
				t.Fatal(err)
			}
			for range 5 {
				if resp, err := client.Get(server.URL); err == nil {
					if resp.Body.Close(); resp.StatusCode == http.StatusOK {
						return
					}
				}
			}
			t.Error("every call went over the first connection")
		})
	}
}

func TestATimeoutPrintsNoWarning(t *testing.T) {
	transport, err := rest.TransportFor(redialAfterTimeouts(&rest.Config{Host: "https://127.0.0.1", UserAgent: "keelson"}))
	if err != nil {
		t.Fatal(err)
	}
	var printed strings.Builder
	ctx := klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&printed))))
	// An http.Client makes this call when its timeout passes, from a goroutine that a test cannot wait for.
	transport.(interface{ CancelRequest(*http.Request) }).CancelRequest(httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	if printed.Len() > 0 {
		t.Errorf("client-go printed %s", &printed)
	}
}
