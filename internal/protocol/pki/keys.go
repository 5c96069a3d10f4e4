// Package pki holds a cluster's certificate authorities and issues its certificates.
// Each authority is a keyset, so that an old key and a new one can be trusted side by side.
package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// The keysets.
const (
	Kubernetes     = "kubernetes-ca"
	Aggregator     = "apiserver-aggregator-ca"
	EtcdPeers      = "etcd-peers-ca"
	EtcdClients    = "etcd-clients-ca"
	Wire           = "keelson-ca"
	ServiceAccount = "service-account" // signs tokens, and has no certificate
)

// Keysets returns the name of every keyset.
func Keysets() []string {
	return []string{Kubernetes, Aggregator, EtcdPeers, EtcdClients, Wire, ServiceAccount}
}

const (
	format     = 1
	caLifetime = 10 * 365 * 24 * time.Hour
)

// Keys is every keyset of a cluster, with the private keys.
type Keys struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	// Serial grows with each change.
	Serial int `json:"serial"`
	// Sets maps a keyset's name to the pairs that are trusted. The first one issues.
	Sets map[string][]Pair `json:"sets"`
	// Restores counts the restores of etcd. It is kept here because, as after a change of keys,
	// every client of the API has to start again.
	Restores int `json:"restores,omitempty"`
	// Endorsements holds, newest first and in PEM, each later Kubernetes CA as signed by the one before.
	// The API server shows them, so that a program which read its CA before a rotation still accepts it.
	// They give the old CAs no power.
	Endorsements []string `json:"endorsements,omitempty"`
	// Rotation is set while the keys are being replaced.
	Rotation *Rotation `json:"rotation,omitempty"`
}

// Pair is one key of a keyset.
type Pair struct {
	// Public is a CA certificate in PEM, or a public key for the service-account keyset.
	Public string `json:"public"`
	Key    string `json:"key"`
}

// NewKeys makes the keys of a new cluster.
func NewKeys(clusterName string, now time.Time) (*Keys, error) {
	k := &Keys{Version: format, Cluster: clusterName, Serial: 1, Sets: map[string][]Pair{}}
	return k, k.addPairs(now)
}

func (k *Keys) addPairs(now time.Time) error {
	for _, keyset := range Keysets() {
		pair, err := k.newPair(keyset, now)
		if err != nil {
			return fmt.Errorf("make a key for %s: %w", keyset, err)
		}
		k.Sets[keyset] = append(k.Sets[keyset], pair)
	}
	return nil
}

func (k *Keys) newPair(keyset string, now time.Time) (Pair, error) {
	if keyset == ServiceAccount {
		return newTokenPair()
	}
	key, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	ca := &x509.Certificate{
		// The serial in the subject tells two generations apart, in listings and for verifiers that go by name.
		Subject:               pkix.Name{CommonName: fmt.Sprintf("%s-%d", keyset, k.Serial), Organization: []string{k.Cluster}},
		NotBefore:             now.Add(-Backdate),
		NotAfter:              now.Add(caLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, key.Public(), key)
	if err != nil {
		return Pair{}, err
	}
	encoded, err := EncodeKey(key)
	return Pair{Public: string(encodeCertificate(der)), Key: string(encoded)}, err
}

// newTokenPair uses RSA because RS256 is the one algorithm that every OpenID Connect verifier must accept.
func newTokenPair() (Pair, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return Pair{}, err
	}
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return Pair{}, err
	}
	encoded, err := EncodeKey(key)
	return Pair{Public: string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})), Key: string(encoded)}, err
}

// Bundle returns all that is trusted of a keyset, in PEM. The order does not depend on which pair issues,
// so a consumer that only verifies is not restarted when that changes.
func (k *Keys) Bundle(keyset string) []byte {
	var all []string
	for _, pair := range k.Sets[keyset] {
		all = append(all, pair.Public)
	}
	slices.Sort(all)
	return []byte(strings.Join(all, ""))
}

// Pool returns a keyset's CA certificates.
func (k *Keys) Pool(keyset string) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(k.Bundle(keyset))
	return pool
}

// Primary returns the pair that now issues. It is empty for an unknown keyset.
func (k *Keys) Primary(keyset string) Pair {
	if len(k.Sets[keyset]) == 0 {
		return Pair{}
	}
	return k.Sets[keyset][0]
}

// IssuingFrom returns the keys with another pair of a keyset as its primary: the CA with this common name, if it has a key.
func (k *Keys) IssuingFrom(keyset, commonName string) *Keys {
	for _, pair := range k.Sets[keyset] {
		if ca, err := ParseCertificate([]byte(pair.Public)); err == nil && pair.Key != "" && ca.Subject.CommonName == commonName {
			other := *k
			other.Sets = maps.Clone(k.Sets)
			other.Sets[keyset] = append([]Pair{pair}, slices.DeleteFunc(slices.Clone(k.Sets[keyset]), func(p Pair) bool { return p == pair })...)
			return &other
		}
	}
	return k
}

// Digest identifies what is trusted and what issues. It covers nothing secret.
func (k *Keys) Digest() string {
	h := sha256.New()
	for _, keyset := range Keysets() {
		for _, pair := range k.Sets[keyset] {
			h.Write([]byte(keyset + pair.Public))
		}
	}
	if k.Restores > 0 {
		fmt.Fprint(h, k.Restores)
	}
	return hex.EncodeToString(h.Sum(nil)[:8])
}

// Issue returns a certificate in PEM from the keyset's primary pair.
func (k *Keys) Issue(keyset string, leaf Leaf, key crypto.PublicKey, now time.Time) ([]byte, error) {
	ca, err := k.Primary(keyset).Authority()
	if err != nil {
		return nil, fmt.Errorf("read keyset %s: %w", keyset, err)
	}
	return ca.Issue(leaf, key, now)
}
