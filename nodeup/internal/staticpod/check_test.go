package staticpod

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/layout"
)

func TestTheAPIServerIsAskedWhereItsClientsAsk(t *testing.T) {
	moved := nodeconfig.Component{Flags: nodeconfig.Flags{"secure-port": {"6443"}, "bind-address": {"127.0.0.2"}}}
	pods, err := Pods(Input{Address: "192.0.2.5", Config: &nodeconfig.Config{Cluster: "a.k8s.local", Control: &nodeconfig.Control{APIServer: moved}}})
	if err != nil {
		t.Fatal(err)
	}
	p := pods[0]
	if !slices.Equal(p.expectedAt, []string{"127.0.0.1:443", "192.0.2.5:443"}) || p.serverName != "api.internal.a.k8s.local" {
		t.Fatalf("it is expected at %v as %s", p.expectedAt, p.serverName)
	}

	serve := func() *httptest.Server {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		return server
	}
	loopback, own := serve(), serve()
	h := &host.Host{Root: t.TempDir()}
	writeCredentials(t, h, loopback.TLS.Certificates[0])
	p.expectedAt = []string{loopback.Listener.Addr().String(), own.Listener.Addr().String()}
	if err := p.probeAsClient(t.Context(), h); err == nil || !strings.Contains(err.Error(), "not api.internal.a.k8s.local") {
		t.Errorf("with a certificate for another name, the error is %v", err)
	}
	p.serverName = loopback.Certificate().DNSNames[0]
	if err := p.probeAsClient(t.Context(), h); err != nil {
		t.Error(err)
	}
	own.Close()
	if err := p.probeAsClient(t.Context(), h); err == nil || !strings.Contains(err.Error(), "cannot use it at "+p.expectedAt[1]) {
		t.Errorf("while it answers only on loopback, the error is %v", err)
	}
}

// writeCredentials makes one certificate the kubelet's own, and its CA.
func writeCredentials(t *testing.T, h *host.Host, pair tls.Certificate) {
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})
	both := slices.Concat(certificate, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	err = errors.Join(err, h.WriteFile(layout.Kubelet.Pair(wire.CertKubelet), both, 0o600), h.WriteFile(layout.Kubelet.Bundle(pki.Kubernetes), certificate, 0o600))
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheStandbySharesNothingWithItsServer(t *testing.T) {
	server := nodeconfig.Component{
		Flags: nodeconfig.Flags{"audit-log-path": {"/var/log/audit.log"}}, Requests: map[string]string{"cpu": "2"}, Annotations: map[string]string{"dns": "api"},
	}
	pods, err := Pods(Input{Address: "192.0.2.5", Config: &nodeconfig.Config{Control: &nodeconfig.Control{APIServer: server}}})
	if err != nil {
		t.Fatal(err)
	}
	own, standby := string(pods[0].manifest.Content), string(pods[0].standby.manifest.Content)
	for _, text := range []string{"--secure-port=443", "--audit-log-path=/var/log/audit.log", "name: kube-apiserver\n", `cpu: "2"`, "dns: api"} {
		if !strings.Contains(own, text) || strings.Contains(standby, text) {
			t.Errorf("%q must be in the server's manifest alone", text)
		}
	}
	if !strings.Contains(standby, "--endpoint-reconciler-type=none") || !strings.Contains(standby, "=/var/log/audit-standby.log") {
		t.Errorf("the standby's manifest is:\n%s", standby)
	}
}
