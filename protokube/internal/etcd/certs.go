package etcd

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

const defaultLifetime = 30 * 24 * time.Hour

// The files of a member's credentials. etcd reads a certificate and its key again for each connection,
// so each pair shares a file that is replaced at once. It reads the CAs only when it starts.
const (
	serverFile   = "server.pem"
	peerFile     = "peer.pem"
	managerFile  = "manager.pem"
	clientCAFile = "clients-ca.crt"
	peerCAFile   = "peers-ca.crt"
)

// renew keeps the member's CAs and certificates current.
// Until the member has a generation, only the manager's own is needed.
func (m *member) renew(in Inputs, self identity) error {
	name, generation := self.volume.Member, self.generation
	lifetime := cmp.Or(in.Config.CertificateLifetime, defaultLifetime)
	subject := "etcd-" + m.cluster + "-" + name
	addresses := slices.Clip(append(m.manager.opts.Self.Addresses(), "127.0.0.1")) // each leaf appends to it
	names, keys, serves := m.naming(), in.Keys, []string{"localhost", nodeconfig.EtcdName(m.cluster, name)}
	if names.inherited(generation) {
		serves = append(serves, names.peerName(name, generation))
	}
	if names.layout.IsShared() {
		keys = keys.IssuingFrom(pki.EtcdPeers, names.layout.PeerCA)
	}
	var described []report.Certificate
	for _, c := range []struct {
		file, keyset, caFile string
		leaf                 pki.Leaf
	}{
		{serverFile, pki.EtcdClients, clientCAFile, pki.Leaf{CommonName: subject, Names: append(addresses, serves...), Server: true}},
		// etcd checks a caller's address against its certificate, and the caller checks the name that it dialled.
		{peerFile, pki.EtcdPeers, peerCAFile, pki.Leaf{CommonName: subject, Names: append(addresses, names.peerName(name, generation)), Server: true, Client: true}},
		{managerFile, pki.EtcdClients, clientCAFile, pki.Leaf{CommonName: "protokube", Client: true}},
	} {
		if generation == 0 && c.file != managerFile {
			continue
		}
		c.leaf.Lifetime = lifetime
		if err := writeIfChanged(m.host, filepath.Join(m.dir, c.caFile), in.Keys.Bundle(c.keyset)); err != nil {
			return err
		}
		pair, err := m.credential(filepath.Join(m.dir, c.file), keys, c.keyset, c.leaf)
		if err != nil {
			return fmt.Errorf("issue %s of etcd %s: %w", c.file, m.cluster, err)
		}
		if c.file == managerFile {
			m.tls.Store(&tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: in.Keys.Pool(c.keyset), MinVersion: tls.VersionTLS13})
		} else {
			described = append(described, report.Describe("etcd-"+m.cluster+"-"+strings.TrimSuffix(c.file, ".pem"), pair.Leaf))
		}
	}
	m.certificates.Store(&described)
	m.issuedFrom.Store(new(in.Keys.Digest()))
	return nil
}

// credential returns the pair in a file, after replacing it if it is due or not as wanted.
func (m *member) credential(path string, keys *pki.Keys, keyset string, leaf pki.Leaf) (tls.Certificate, error) {
	issuer, err := pki.ParseCertificate([]byte(keys.Primary(keyset).Public))
	if err != nil {
		return tls.Certificate{}, err
	}
	data, _ := os.ReadFile(path) // one that cannot be read is issued again
	if pair, err := tls.X509KeyPair(data, data); err == nil && current(pair.Leaf, issuer, leaf, time.Now()) {
		return pair, nil
	}
	key, err := pki.NewKey()
	if err != nil {
		return tls.Certificate{}, err
	}
	if data, err = keys.Issue(keyset, leaf, key.Public(), time.Now()); err != nil {
		return tls.Certificate{}, err
	}
	encoded, err := pki.EncodeKey(key)
	if err != nil {
		return tls.Certificate{}, err
	}
	data = append(data, encoded...)
	if err := m.host.WriteFile(path, data, 0o600); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(data, data)
}

func current(cert, issuer *x509.Certificate, want pki.Leaf, now time.Time) bool {
	return cert.CheckSignatureFrom(issuer) == nil && now.After(cert.NotBefore) && now.Before(pki.RenewAt(cert)) &&
		cert.NotAfter.Sub(now) <= want.Lifetime+time.Second &&
		!slices.ContainsFunc(want.Names, func(name string) bool { return cert.VerifyHostname(name) != nil })
}
