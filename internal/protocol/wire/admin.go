package wire

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"time"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
)

// Admin is the client of whoever can read the cluster's keys: keelson, and one protokube calling another.
type Admin struct {
	client
	statusPath string
}

// NewAdmin returns a client for protokube's host and port. It does not connect.
// For each connection it issues itself a certificate, whose key never leaves memory.
func NewAdmin(address string, keys *pki.Keys) *Admin { return NewAdminThrough(nil, address, keys) }

// NewAdminThrough is NewAdmin with a dialer, which may be nil.
func NewAdminThrough(dialer Dialer, address string, keys *pki.Keys) *Admin {
	return &Admin{newClient(address, dialer, func() (*tls.Certificate, *x509.CertPool, error) {
		ca, err := keys.Primary(pki.Wire).Authority()
		if err != nil {
			return nil, nil, err
		}
		leaf := pki.Leaf{CommonName: "admin", Organizations: []string{AdminOrganization}, Client: true, Lifetime: time.Hour}
		cert, err := ca.Credential(leaf, time.Now())
		return cert, keys.Pool(pki.Wire), err
	}), AdminStatus}
}

// NewViewer is NewAdmin for someone who has only the public keys. protokube refuses it all but Status and ViewKubernetes.
func NewViewer(address string, keys *pki.Keys, credential func() (*tls.Certificate, error)) *Admin {
	return &Admin{newClient(address, nil, func() (*tls.Certificate, *x509.CertPool, error) {
		cert, err := credential()
		return cert, keys.Pool(pki.Wire), err
	}), ViewStatus}
}

// Status returns the report of every protokube that answers.
func (a *Admin) Status(ctx context.Context) (report.Cluster, error) {
	return Call[report.Cluster](ctx, a, Any, a.statusPath, struct{}{})
}

// Poke makes every protokube that answers read the store now.
func (a *Admin) Poke(ctx context.Context) error {
	_, err := Call[struct{}](ctx, a, Any, AdminPoke, struct{}{})
	return err
}

// Command runs a command on a machine and returns its output, which ends with the command's error.
// If the machine's agent is connected to no protokube, the error is ErrNotFound.
func (a *Admin) Command(ctx context.Context, machineID string, command Command) (io.ReadCloser, error) {
	return Stream(ctx, a, Any, AdminCommand, CommandRequest{Machine: machineID, Command: command})
}

// Call posts in to an admin path, such as EtcdBackupPath, and decodes the answer.
// to is Any or a machine's ID. Without a deadline of its own, the call gets a short one.
func Call[Out, In any](ctx context.Context, a *Admin, to, path string, in In) (Out, error) {
	return call[Out](ctx, a.client, path, http.Header{HeaderTo: {to}}, in)
}

// Stream is Call for an answer that is read as it comes.
func Stream[In any](ctx context.Context, a *Admin, to, path string, in In) (io.ReadCloser, error) {
	return open(ctx, a.client, path, http.Header{HeaderTo: {to}}, in)
}

// RoundTrip passes an admin's request on to this client's protokube, for a reverse proxy.
func (a *Admin) RoundTrip(req *http.Request) (*http.Response, error) { return a.roundTrip(req) }
