package access

import (
	"cmp"
	"context"
	"net"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// AdminLifetime is how long an admin credential lasts, unless the operator asks otherwise.
const AdminLifetime = 18 * time.Hour

// Credential is a client certificate and its key, in PEM.
type Credential struct{ Certificate, Key []byte }

// IssueAdmin makes a credential that may do anything in the Kubernetes API, in the name of its author.
func IssueAdmin(keys *pki.Keys, lifetime time.Duration) (Credential, error) {
	key, err := pki.NewKey()
	if err != nil {
		return Credential{}, err
	}
	leaf := pki.Leaf{CommonName: "keelson:" + Author(), Organizations: []string{"system:masters"}, Client: true, Lifetime: lifetime}
	certificate, err := keys.Issue(pki.Kubernetes, leaf, key.Public(), time.Now())
	if err != nil {
		return Credential{}, err
	}
	encoded, err := pki.EncodeKey(key)
	return Credential{certificate, encoded}, err
}

// RESTConfig returns the way to the Kubernetes API as an admin. It needs no kubeconfig and no DNS record of ours.
// A viewer gets the lists that protokube shows.
func (c *Cluster) RESTConfig(ctx context.Context) (*rest.Config, error) {
	if viewer, _ := c.State.Viewer(ctx); viewer { // A store that cannot be read fails the next call too.
		return c.viewerAPI(ctx)
	}
	outputs, err := c.Outputs(ctx)
	if err != nil {
		return nil, err
	}
	keys, err := c.Keys(ctx)
	if err != nil {
		return nil, err
	}
	return c.RESTConfigAt(outputs, keys)
}

// RESTConfigAt is RESTConfig for an address and keys that need not be stored.
func (c *Cluster) RESTConfigAt(outputs cloud.Outputs, keys *pki.Keys) (*rest.Config, error) {
	admin, err := IssueAdmin(keys, AdminLifetime)
	if err != nil {
		return nil, err
	}
	dial := c.apiDialer(outputs)
	if dial == nil {
		dial = c.power.guard((&net.Dialer{Timeout: apiDialTimeout}).DialContext)
	}
	return redialAfterTimeouts(&rest.Config{
		Host: "https://" + outputs.API, Dial: dial,
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: nodeconfig.APIName(c.Record.Name),
			CAData:     keys.Bundle(pki.Kubernetes), CertData: admin.Certificate, KeyData: admin.Key,
		},
		UserAgent: "keelson",
		QPS:       200,
		Burst:     400,
	}), nil
}

// apiDialer returns nil if there is a balancer. Otherwise each connection goes to a machine that answers, of those that
// the store names by then: a client may outlive all that it began with, as a roll's does.
func (c *Cluster) apiDialer(first cloud.Outputs) func(ctx context.Context, network, address string) (net.Conn, error) {
	if first.Hosts == (iplist.List{}) {
		return nil
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != first.API { // a proxy's
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		now, _ := c.Outputs(ctx) // While the store is down, the first ones may do.
		return dialAny(ctx, cmp.Or(now.Hosts, first.Hosts), address)
	}
}

// Kube returns a client of the Kubernetes API.
func (c *Cluster) Kube(ctx context.Context) (kubernetes.Interface, error) {
	config, err := c.RESTConfig(ctx)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}
