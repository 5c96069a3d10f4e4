package health

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

const (
	probeTimeout = 3 * time.Second
	// ownTimeout is for this machine's own services. One that is down refuses at once, so a late answer is from a busy one.
	ownTimeout = 8 * time.Second
	maxAnswer  = 2 << 20 // more than etcd keeps of one object
)

// Endpoint is a URL to ask, and the credentials to ask it with. No proxy is used.
type Endpoint struct {
	URL string
	// Pair is a file with a client certificate and its key, and CA one with the server's CAs.
	// Without them nothing is sent or verified, which suits a port on loopback.
	Pair, CA string
	// ServerName, if set, is the name that the server's certificate must have, in place of the URL's host.
	ServerName string
	// Token, if set, is sent as a bearer token. It needs CA.
	Token string
}

// StatusError is an answer other than 200.
type StatusError struct {
	Code int
	// Text is the body or, from a Kubernetes health endpoint, only the checks that failed.
	Text string
}

func (e *StatusError) Error() string { return fmt.Sprintf("status %d: %.500s", e.Code, e.Text) }

// Probe reports whether the endpoint answers 200.
func (e Endpoint) Probe(ctx context.Context) error {
	_, err := e.Get(ctx)
	return err
}

// Admits reports whether the endpoint lets this client in, whether or not there is anything at the URL.
func (e Endpoint) Admits(ctx context.Context) error {
	err := e.Probe(ctx)
	if status, ok := errors.AsType[*StatusError](err); ok && status.Code == http.StatusNotFound {
		return nil
	}
	return err
}

// Get returns the body of a 200 answer.
func (e Endpoint) Get(ctx context.Context) ([]byte, error) {
	config, err := e.tlsConfig()
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, e.URL, nil)
	if err != nil {
		return nil, err
	}
	if e.Token != "" {
		request.Header.Set("Authorization", "Bearer "+e.Token)
	}
	client := http.Client{Timeout: probeTimeout, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	if strings.HasPrefix(request.URL.Hostname(), "127.0.0.") {
		client.Timeout = ownTimeout
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err != nil || response.StatusCode == http.StatusOK {
		return body, err
	}
	var failed []string
	for line := range strings.Lines(string(body)) {
		if !strings.HasPrefix(line, "[+]") {
			failed = append(failed, strings.TrimSpace(line))
		}
	}
	return nil, &StatusError{Code: response.StatusCode, Text: strings.Join(failed, "; ")}
}

func (e Endpoint) tlsConfig() (*tls.Config, error) {
	if e.Pair == "" && e.Token == "" {
		return &tls.Config{InsecureSkipVerify: true}, nil //nolint:gosec // A component's own port has a self-signed certificate.
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: e.ServerName}
	if e.Pair != "" {
		pair, err := tls.LoadX509KeyPair(e.Pair, e.Pair)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{pair}
	}
	bundle, err := os.ReadFile(e.CA)
	if err != nil {
		return nil, err
	}
	config.RootCAs.AppendCertsFromPEM(bundle)
	return config, nil
}
