package node

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/protokube/internal/mirror"
	"github.com/keelson/keelson/protokube/internal/roster"
)

// API is protokube's way to Kubernetes: this machine's API server or, while that one refuses connections, a peer's.
type API struct {
	address    string
	dialer     wire.Dialer
	mirror     *mirror.Mirror
	roster     *roster.Roster
	credential mirror.Credential

	mu        sync.Mutex
	cert      *tls.Certificate
	transport *http.Transport
}

// NewAPI returns the way to the API server at a loopback address and port. The dialer may be nil.
func NewAPI(address string, dialer wire.Dialer, m *mirror.Mirror, r *roster.Roster) *API {
	// protokube creates the cluster's first roles, so no role can be what allows it to.
	leaf := pki.Leaf{CommonName: "keelson:protokube", Organizations: []string{"system:masters"}, Client: true}
	if dialer == nil {
		dialer = &net.Dialer{Timeout: time.Second}
	}
	return &API{address: address, dialer: dialer, mirror: m, roster: r, credential: mirror.Credential{Keyset: pki.Kubernetes, Leaf: leaf}}
}

// Config returns a client config that follows the cluster's keys.
func (a *API) Config() *rest.Config {
	return &rest.Config{Host: "https://" + a.address, Transport: a, UserAgent: "protokube", QPS: 200, Burst: 400}
}

// Certificates describes the one that protokube shows to the API.
func (a *API) Certificates() []report.Certificate {
	return a.credential.Describe("protokube-kubernetes", a.mirror.Snapshot())
}

// RoundTrip uses new connections after each new certificate: the API server checks a connection's at every request.
func (a *API) RoundTrip(req *http.Request) (*http.Response, error) {
	snapshot := a.mirror.Snapshot()
	cert, err := a.credential.Get(snapshot)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	if cert != a.cert {
		a.cert, a.transport = cert, &http.Transport{
			DialContext:         a.dial,
			TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: snapshot.Keys.Pool(pki.Kubernetes), Certificates: []tls.Certificate{*cert}},
			TLSHandshakeTimeout: 10 * time.Second,
			IdleConnTimeout:     time.Minute,
			ForceAttemptHTTP2:   true,
			HTTP2:               &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 10 * time.Second},
		}
	}
	transport := a.transport
	a.mu.Unlock()
	return transport.RoundTrip(req)
}

// dial can go to a peer because every API server's certificate names loopback.
func (a *API) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := a.dialer.DialContext(ctx, network, address)
	if err == nil {
		return conn, nil
	}
	_, port, _ := net.SplitHostPort(address)
	for _, b := range a.roster.View().ControlPlane() {
		if conn, err := a.dialer.DialContext(ctx, network, net.JoinHostPort(b.Address, port)); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// Version returns that of the API server on a machine or, if that one refuses connections, of a peer's.
func (a *API) Version(ctx context.Context, machine string) (string, error) {
	_, port, _ := net.SplitHostPort(a.address)
	config := a.Config()
	config.Host = "https://" + net.JoinHostPort(machine, port)
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return "", err
	}
	body, err := client.RESTClient().Get().AbsPath("/version").DoRaw(ctx)
	var info version.Info
	if err == nil {
		err = json.Unmarshal(body, &info)
	}
	return info.GitVersion, err
}
