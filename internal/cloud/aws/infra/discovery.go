package infra

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/big"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/naming"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/stored/state"
	s3store "github.com/keelson/keelson/internal/stored/store/s3"
)

const (
	discoveryPath, keysPath = ".well-known/openid-configuration", "openid/v1/jwks"
	// ownerMetadata holds the cluster's UID on each document.
	ownerMetadata = "keelson-uid"
	maxDocument   = 1 << 20
)

// issuer returns the public URL of the discovery store, or "" if there is none.
func (c *cluster) issuer(ctx context.Context) (string, error) {
	location := val(c.spec.ServiceAccountIssuerDiscovery).DiscoveryStore
	if location == "" {
		return "", nil
	}
	if !strings.HasPrefix(location, "s3://") {
		return "", fmt.Errorf("spec.serviceAccountIssuerDiscovery.discoveryStore: %s is not an s3:// URL", location)
	}
	b, err := c.bucket(ctx, location)
	if err != nil {
		return "", fmt.Errorf("spec.serviceAccountIssuerDiscovery.discoveryStore: %w", err)
	}
	host := "s3." + b.Region + "." + names.Domain(b.Region)
	if strings.Contains(b.Bucket, ".") { // S3's certificate does not cover such a bucket's own host name
		return "https://" + path.Join(host, b.Bucket, b.Prefix), nil
	}
	return "https://" + path.Join(b.Bucket+"."+host, b.Prefix), nil
}

// discoveryDocuments returns, by path, what a verifier of service-account tokens reads. Before there are keys, the set is empty.
func (c *cluster) discoveryDocuments(ctx context.Context, issuer string) (map[string][]byte, error) {
	stored, err := s3store.Open(ctx, c.ref.StoreURL)
	if err != nil {
		return nil, err
	}
	keys, _, err := state.In(stored).Keys().GetOrZero(ctx)
	if err != nil {
		return nil, err
	}
	keySet, err := jwks(keys.Bundle(pki.ServiceAccount))
	if err != nil {
		return nil, err
	}
	discovery, err := json.Marshal(struct {
		Issuer     string   `json:"issuer"`
		Keys       string   `json:"jwks_uri"`
		Endpoint   string   `json:"authorization_endpoint"`
		Responses  []string `json:"response_types_supported"`
		Subjects   []string `json:"subject_types_supported"`
		Algorithms []string `json:"id_token_signing_alg_values_supported"`
		Claims     []string `json:"claims_supported"`
	}{
		issuer, issuer + "/" + keysPath, "urn:kubernetes:programmatic_authorization",
		[]string{"id_token"}, []string{"public"}, []string{"RS256"}, []string{"sub", "iss"},
	})
	return map[string][]byte{discoveryPath: discovery, keysPath: keySet}, err
}

// jwks turns public keys in PEM into a JSON Web Key Set. A key's ID is derived as the API server derives it.
func jwks(bundle []byte) ([]byte, error) {
	keys, text := []map[string]string{}, base64.RawURLEncoding.EncodeToString
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		parsed, err := x509.ParsePKIXPublicKey(block.Bytes)
		key, isRSA := parsed.(*rsa.PublicKey)
		if !isRSA {
			return nil, fmt.Errorf("read a service-account key: %w", cmp.Or(err, errors.New("it is not RSA")))
		}
		id := sha256.Sum256(block.Bytes)
		keys = append(keys, map[string]string{
			"use": "sig", "kty": "RSA", "alg": "RS256", "kid": text(id[:]), "n": text(key.N.Bytes()), "e": text(big.NewInt(int64(key.E)).Bytes()),
		})
	}
	return json.Marshal(map[string][]map[string]string{"keys": keys})
}

// readDocument returns a document and the UID of its cluster. It returns nil for one that is absent.
func readDocument(ctx context.Context, b bucket, name string) (body []byte, owner string, err error) {
	out, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.Bucket, Key: new(path.Join(b.Prefix, name))})
	if code(err) == "NoSuchKey" {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	defer out.Body.Close()
	body, err = io.ReadAll(io.LimitReader(out.Body, maxDocument))
	return body, out.Metadata[ownerMetadata], err
}

func (c *cluster) removeDocuments(ctx context.Context, location string) error {
	b, err := c.bucket(ctx, location)
	if err != nil {
		return err
	}
	for _, name := range []string{discoveryPath, keysPath} {
		_, owner, err := readDocument(ctx, b, name)
		if owner == c.ref.UID {
			_, err = b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.Bucket, Key: new(path.Join(b.Prefix, name))})
		}
		if err != nil && !absent(err) {
			return err
		}
	}
	return nil
}

func (c *cluster) compareDocuments(ctx context.Context, d *resource.Diff, location string) error {
	issuer, issuerErr := c.issuer(ctx)
	place, err := c.bucket(ctx, location)
	if err = cmp.Or(issuerErr, err); err != nil {
		return err
	}
	wanted, err := c.discoveryDocuments(ctx, issuer)
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		have, owner, err := readDocument(ctx, place, name)
		if err != nil {
			return fmt.Errorf("read the discovery store %s: %w", location, err)
		}
		from := digest(have)
		if have != nil && owner == "" && c.inheriting() {
			from += ", of kOps"
		} else if have != nil && owner != c.ref.UID {
			return fmt.Errorf("%s/%s is not this cluster's; delete it, or use another discoveryStore", location, name)
		}
		d.Update(name, from, digest(wanted[name]), func(ctx context.Context) error { return c.publish(ctx, place, name, wanted[name]) })
	}
	return err
}

func (c *cluster) documentsKind() *kind[noteSpec, string] {
	k := c.noteKind("oidc-documents", c.removeDocuments)
	k.shows = func(w noteSpec) settings { return settings{"issuer": w.Target.String()} }
	k.compare = func(ctx context.Context, d *resource.Diff, _ noteSpec, location string) error {
		return c.compareDocuments(ctx, d, location)
	}
	return k
}

func (b *builder) addDocuments(location string) *ref {
	b.checks = append(b.checks, func(ctx context.Context) error { return b.compareDocuments(ctx, &resource.Diff{}, location) })
	return b.addNoted(b.documents, location, existing(b.issuerURL))
}

// publishKeys brings the discovery store, if there is one, up to date with the cluster's keys. A rotation calls it.
func (c *cluster) publishKeys(ctx context.Context) (err error) {
	d := &resource.Diff{}
	if location := val(c.spec.ServiceAccountIssuerDiscovery).DiscoveryStore; location != "" {
		err = c.compareDocuments(ctx, d, location)
	}
	return brief(cmp.Or(err, d.Apply(ctx)))
}

// digest stands in a plan for content that is too long to show.
func digest(content []byte) string {
	if len(content) == 0 {
		return ""
	}
	return fmt.Sprintf("%d bytes, digest %s", len(content), naming.Digest(string(content)))
}

// publish writes a document that anyone may read: by the bucket's policy if that is public, or else by an ACL.
func (c *cluster) publish(ctx context.Context, b bucket, name string, body []byte) error {
	in := &s3.PutObjectInput{
		Bucket: &b.Bucket, Key: new(path.Join(b.Prefix, name)), Body: bytes.NewReader(body),
		ContentType: new("application/json"), Metadata: map[string]string{ownerMetadata: c.ref.UID},
	}
	public, err := b.hasPublicPolicy(ctx)
	if err != nil {
		return err
	}
	if !public {
		in.ACL = s3types.ObjectCannedACLPublicRead
	}
	if _, err = b.client.PutObject(ctx, in); err != nil && in.ACL != "" {
		return fmt.Errorf("the bucket %s needs a policy that lets anyone read, or must allow public ACLs: %w", b.Bucket, err)
	}
	return err
}
