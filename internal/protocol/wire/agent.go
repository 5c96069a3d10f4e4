package wire

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/versioned"
)

// AgentOptions configures an Agent.
type AgentOptions struct {
	// Address is protokube's host and port.
	Address string
	// Dialer, if set, makes the connections.
	Dialer Dialer
	// UID is the cluster's. MachineID is only a claim, by which the operator can tell whose call was refused.
	UID, MachineID string
	// Key is the join key. It must be on disk already: once it is bound, no other is accepted.
	Key crypto.Signer
	// CA holds, in PEM, the CAs that protokube's certificate may come from.
	CA []byte
	// Prove is cloud.Metadata's. It is called only while the key is not bound.
	Prove func(ctx context.Context, challenge string) ([]byte, error)
	// Target, if set, returns the revision that the machine was last told to run, or 0.
	Target func() int
	// LocalSecret reads LocalSecretPath, on a control-plane machine only. It is called for each request.
	LocalSecret func() ([]byte, error)
}

// Agent is nodeup's client. It is safe for concurrent use, and retries nothing.
//
// protokube knows a machine by the key that it shows in the TLS handshake. So the certificate around the key
// is self-signed, and neither its expiry nor a rotation of the CAs can lock a machine out.
type Agent struct {
	client
	options   AgentOptions
	keyDigest string
	roots     atomic.Pointer[x509.CertPool]
}

// NewAgent returns a client. It does not connect.
func NewAgent(o AgentOptions) (*Agent, error) {
	self := &x509.Certificate{
		Subject:  pkix.Name{CommonName: o.MachineID},
		NotAfter: time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC), // RFC 5280's "never"
	}
	der, err := x509.CreateCertificate(rand.Reader, self, self, o.Key.Public(), o.Key)
	if err != nil {
		return nil, fmt.Errorf("sign with the join key: %w", err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	cert := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: o.Key, Leaf: leaf}
	a := &Agent{options: o, keyDigest: KeyDigest(leaf.RawSubjectPublicKeyInfo)}
	a.SetCA(o.CA)
	a.client = newClient(o.Address, o.Dialer, func() (*tls.Certificate, *x509.CertPool, error) { return cert, a.roots.Load(), nil })
	return a, nil
}

// SetCA replaces the CAs that later connections trust.
func (a *Agent) SetCA(bundle []byte) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	a.roots.Store(roots)
}

// header leaves out a local secret that cannot be read: protokube then says what is missing, if it matters.
func (a *Agent) header() http.Header {
	if a.options.LocalSecret == nil {
		return nil
	}
	secret, err := a.options.LocalSecret()
	if err != nil {
		return nil
	}
	return http.Header{HeaderLocalSecret: {strings.TrimSpace(string(secret))}}
}

// Join binds the key to this machine, or finds that it is bound. It may be repeated, and is then one cheap call.
func (a *Agent) Join(ctx context.Context) (*Joined, error) {
	req := JoinRequest{UID: a.options.UID}
	resp, err := call[JoinResponse](ctx, a.client, PathJoin, a.header(), req)
	if err != nil || resp.Joined != nil {
		return resp.Joined, err
	}
	if req.Nonce = resp.Nonce; a.options.Target != nil {
		req.Revision = a.options.Target()
	}
	if req.Proof, err = a.options.Prove(ctx, Challenge(req.UID, a.keyDigest, req.Nonce)); err != nil {
		return nil, report.Because(report.CloudUnreachable, fmt.Errorf("prove this machine's identity: %w", err))
	}
	resp, err = call[JoinResponse](ctx, a.client, PathJoin, a.header(), req)
	if err == nil && resp.Joined == nil {
		err = &Error{Status: http.StatusServiceUnavailable, Reason: "the join was interrupted"}
	}
	return resp.Joined, err
}

// Config returns the config of this machine's group in a revision. One in a newer format is versioned.ErrNewer.
func (a *Agent) Config(ctx context.Context, revision int) (*nodeconfig.Config, error) {
	data, err := read(ctx, a.client, PathConfig, a.header(), ConfigRequest{Revision: revision})
	if err != nil {
		return nil, err
	}
	config := new(nodeconfig.Config)
	if err := versioned.Decode(data, nodeconfig.Version, config); err != nil {
		return nil, fmt.Errorf("read the config of revision %d: %w", revision, err)
	}
	return config, nil
}

// Certificates returns, by name and in PEM, a certificate for each P-256 key. Their lifetime and the API's names
// are those of the given revision, or of the machine's target if that is 0.
func (a *Agent) Certificates(ctx context.Context, revision int, keys map[string]crypto.PublicKey) (map[string][]byte, error) {
	req := CertificatesRequest{Revision: revision, Keys: map[string][]byte{}}
	for name, key := range keys {
		der, err := x509.MarshalPKIXPublicKey(key)
		if err != nil {
			return nil, fmt.Errorf("encode the key of %s: %w", name, err)
		}
		req.Keys[name] = der
	}
	return call[map[string][]byte](ctx, a.client, PathCertificates, a.header(), req)
}

// Secret returns a secret. The ID of SecretKubernetesCAKey and SecretServiceAccountKey is empty, or a Trust.Digest:
// then a key that does not go with that trust is not returned, and the error is ErrUnavailable.
func (a *Agent) Secret(ctx context.Context, name, id string) ([]byte, error) {
	return read(ctx, a.client, PathSecret, a.header(), nodeconfig.SecretRef{Name: name, ID: id})
}

// Watch calls handle for each event, until the context ends or the connection is lost. It always returns an error.
// The next watch may reach another protokube, so send a report after a watch's first event.
func (a *Agent) Watch(ctx context.Context, handle func(Event)) error {
	body, err := open(ctx, a.client, PathWatch, a.header(), struct{}{})
	if err != nil {
		return err
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var event Event
		if err := decoder.Decode(&event); err != nil {
			return connectionError(a.address, err)
		}
		handle(event)
	}
}

// Report replaces this machine's report.
func (a *Agent) Report(ctx context.Context, machine report.Machine) error {
	_, err := read(ctx, a.client, PathReport, a.header(), machine)
	return err
}

// Turn waits until no other machine is restarting a control-plane service. Call release when the service
// is healthy again. The turn also ends with the context, and soon after the connection is lost.
func (a *Agent) Turn(ctx context.Context) (release func(), err error) {
	body, err := open(ctx, a.client, PathTurn, a.header(), struct{}{})
	if err != nil {
		return nil, err
	}
	return func() { _ = body.Close() }, nil
}

// Output streams what write writes to the admin who sent a command, and then its error.
// When the admin has gone, write's context ends and its writes fail.
func (a *Agent) Output(ctx context.Context, commandID string, write func(context.Context, io.Writer) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r, w := io.Pipe()
	defer r.Close()
	req, err := a.request(ctx, PathOutput+commandID, a.header(), r)
	if err != nil {
		return err
	}
	req.Trailer = http.Header{TrailerError: nil}
	var failure atomic.Pointer[error]
	req.Body = trailing{r, func() {
		if err := failure.Load(); err != nil {
			req.Trailer.Set(TrailerError, strings.Join(strings.Fields((*err).Error()), " "))
		}
	}}
	go func() {
		if err := write(ctx, w); err != nil {
			failure.Store(&err)
		}
		_ = w.Close() // never fails
	}()
	body, err := a.send(req)
	if err != nil {
		return err
	}
	return body.Close()
}

// trailing calls end when its reader ends, which is when a request's trailer may be set.
type trailing struct {
	io.ReadCloser
	end func()
}

func (t trailing) Read(p []byte) (int, error) {
	n, err := t.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		t.end()
	}
	return n, err
}
