package kops

import (
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/stored/store"
)

type keyset struct {
	Spec struct {
		PrimaryID string
		Keys      []keysetItem
	}
}

type keysetItem struct {
	ID                              string
	DistrustTimestamp               *time.Time
	PublicMaterial, PrivateMaterial []byte
}

// PeerCA returns the name of the keyset, and of the CA, that signs an etcd cluster's peers. Each has its own.
func PeerCA(etcd string) string { return "etcd-peers-ca-" + etcd }

// Keys returns kOps' keys as Keelson keeps them, with a new CA for Keelson's own protocol.
func (c *Cluster) Keys(ctx context.Context, etcdClusters []string) (*pki.Keys, error) {
	folder, err := c.at(ctx, "spec.keyStore", "pki")
	if err != nil {
		return nil, err
	}
	keys, err := pki.NewKeys(c.Completed.Name(), time.Now())
	if err != nil {
		return nil, err
	}
	sources := map[string][]string{pki.Kubernetes: {pki.Kubernetes}, pki.Aggregator: {pki.Aggregator}, pki.EtcdClients: {pki.EtcdClients}, pki.ServiceAccount: {pki.ServiceAccount}}
	for _, etcd := range etcdClusters {
		sources[pki.EtcdPeers] = append(sources[pki.EtcdPeers], PeerCA(etcd))
	}
	for ours, names := range sources {
		keys.Sets[ours] = nil
		for _, name := range names {
			pairs, err := readKeyset(ctx, folder, name)
			if err != nil {
				return nil, fmt.Errorf("keyset %s: %w", name, err)
			}
			keys.Sets[ours] = append(keys.Sets[ours], pairs...)
		}
	}
	return keys, nil
}

// readKeyset returns the pairs that are trusted. The primary comes first, and alone keeps its private key.
func readKeyset(ctx context.Context, folder store.Store, name string) (pairs []pki.Pair, _ error) {
	set, err := read[keyset](ctx, folder, "private/"+name+"/keyset.yaml")
	if former := map[string]string{pki.Kubernetes: "ca", pki.ServiceAccount: "master"}[name]; errors.Is(err, store.ErrNotFound) && former != "" {
		set, err = read[keyset](ctx, folder, "private/"+former+"/keyset.yaml")
	}
	if err != nil {
		return nil, err
	}
	items := slices.DeleteFunc(set.Spec.Keys, func(k keysetItem) bool { return k.DistrustTimestamp != nil || len(k.PublicMaterial) == 0 })
	// Without a primary, kOps takes the highest number that has a private key.
	rank := func(k keysetItem) []int {
		return []int{slices.Index([]bool{k.ID == set.Spec.PrimaryID, len(k.PrivateMaterial) > 0, true}, true), -len(k.ID)}
	}
	slices.SortFunc(items, func(a, b keysetItem) int { return cmp.Or(slices.Compare(rank(a), rank(b)), cmp.Compare(b.ID, a.ID)) })
	for i, item := range items {
		pair, err := item.pair(name == pki.ServiceAccount, i == 0)
		if err != nil {
			return nil, fmt.Errorf("key %.40s: %w", item.ID, err)
		}
		pairs = append(pairs, pair)
	}
	if len(pairs) == 0 {
		return nil, errors.New("it has no trusted key")
	}
	return pairs, nil
}

// pair converts an item. Of a key that signs tokens, Keelson keeps the public key and not its certificate.
func (k keysetItem) pair(bare, issues bool) (pair pki.Pair, _ error) {
	cert, err := pki.ParseCertificate(k.PublicMaterial)
	if err != nil {
		return pair, err
	}
	block := &pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw}
	if bare {
		block = &pem.Block{Type: "PUBLIC KEY", Bytes: cert.RawSubjectPublicKeyInfo}
	}
	if pair.Public = string(pem.EncodeToMemory(block)); !issues {
		return pair, nil
	}
	key, err := parseKey(k.PrivateMaterial)
	if err != nil {
		return pair, err
	}
	if public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool }); !ok || !public.Equal(cert.PublicKey) {
		return pair, errors.New("its private key is not that of its certificate")
	}
	encoded, err := pki.EncodeKey(key)
	pair.Key = string(encoded)
	return pair, err
}

func parseKey(data []byte) (crypto.Signer, error) {
	if block, _ := pem.Decode(data); block != nil && block.Type == "RSA PRIVATE KEY" {
		return x509.ParsePKCS1PrivateKey(block.Bytes)
	}
	return pki.ParseKey(data)
}
