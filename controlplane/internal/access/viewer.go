package access

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
)

// credentialTimeout bounds the read of the viewers' credential, which each new connection makes.
const credentialTimeout = 10 * time.Second

// Operator fails with state.ErrViewer unless the caller may read the cluster's keys.
func (c *Cluster) Operator(ctx context.Context) error {
	viewer, err := c.State.Viewer(ctx)
	if viewer {
		return fmt.Errorf("cluster %s: %w", c.Record.Name, state.ErrViewer)
	}
	return err
}

// viewerClient returns a client of protokube that may only ask for status.
func (c *Cluster) viewerClient(address string, keys *pki.Keys) *wire.Admin {
	object := c.State.ViewerCredential()
	return wire.NewViewer(c.protokubeDialer(), address, keys, func() (*tls.Certificate, error) {
		ctx, cancel := context.WithTimeout(context.Background(), credentialTimeout)
		defer cancel()
		credential, _, err := object.Get(ctx)
		if errors.Is(err, store.ErrNotFound) {
			return nil, errors.New("protokube has not stored a credential for viewers yet")
		} else if err != nil {
			return nil, err
		}
		cert, err := tls.X509KeyPair([]byte(credential.Certificate), []byte(credential.Key))
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", object.Key, err)
		}
		return &cert, nil
	})
}

// viewerAPI returns the way to the part of the Kubernetes API that protokube shows to viewers.
func (c *Cluster) viewerAPI(ctx context.Context) (*rest.Config, error) {
	client, err := c.Admin(ctx)
	if err != nil {
		return nil, err
	}
	// The client puts protokube's address in place of the host.
	return &rest.Config{Host: "https://" + wire.ServerName + wire.ViewKubernetes, Transport: client, UserAgent: "keelson", QPS: 20, Burst: 100}, nil
}
