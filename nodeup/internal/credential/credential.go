// Package credential gets, renews and declares the certificates, trust bundles and secrets of a machine.
// Private keys of certificates are made here and never leave.
package credential

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/layout"
)

// Set is all of a machine's credentials, saved as one so that they always fit together.
// It is never altered, only replaced, and no rollback replaces it.
type Set struct {
	// Trust is what the rest was made for.
	Trust wire.Trust `json:"trust"`
	// Pairs maps a certificate's wire name to it and its key, in PEM.
	Pairs map[string][]byte `json:"pairs,omitempty"`
	// Terms is a digest of what the certificates were asked for with.
	Terms string `json:"terms,omitempty"`
	// Received and RenewAt are by this machine's clock, so that a wrong one cannot cause endless renewals.
	Received time.Time `json:"received,omitzero"`
	RenewAt  time.Time `json:"renewAt,omitzero"`
	// Secrets maps "name/id" to a value.
	Secrets map[string][]byte `json:"secrets,omitempty"`
	// Forced counts, by consumer, the renewals that it had to be restarted for.
	Forced map[layout.Consumer]int `json:"forced,omitempty"`
}

func consumers(config *nodeconfig.Config) []layout.Consumer {
	list := []layout.Consumer{layout.Kubelet}
	if control := config.Control; control != nil {
		list = append(list, layout.APIServer)
		if control.ControllerManager != nil {
			list = append(list, layout.ControllerManager)
		}
		if control.Scheduler != nil {
			list = append(list, layout.Scheduler)
		}
	}
	return list
}

// reference says which value of a secret a config uses. Signing keys follow the trust instead.
func (s *Set) reference(config *nodeconfig.Config, name string) nodeconfig.SecretRef {
	if name == wire.SecretEncryptionConfig {
		return nodeconfig.SecretRef{Name: name, ID: config.Control.Encryption.ID}
	}
	return nodeconfig.SecretRef{Name: name, ID: s.Trust.Digest}
}

func key(ref nodeconfig.SecretRef) string { return ref.Name + "/" + ref.ID }

// Rendering returns what the services of a config are rendered with.
func (s *Set) Rendering(config *nodeconfig.Config) layout.Credentials {
	out := layout.Credentials{Stamps: map[layout.Consumer]string{}, Restores: s.Trust.Restores}
	for _, consumer := range consumers(config) {
		out.Stamps[consumer] = s.stamp(config, consumer)
	}
	if ref := config.Containerd.Credentials; ref != nil {
		out.DockerConfig = s.Secrets[key(*ref)]
	}
	return out
}

// stamp covers what a consumer reads only when it starts. It rereads certificates by itself, and the
// API server the other keys of its encryption config.
func (s *Set) stamp(config *nodeconfig.Config, consumer layout.Consumer) string {
	holdings := consumer.Holdings()
	parts := []string{fmt.Sprint(s.Forced[consumer], s.Trust.Restores)}
	for _, keyset := range holdings.Bundles {
		parts = append(parts, s.Trust.Bundles[keyset])
	}
	for _, name := range holdings.Pairs {
		if cert := s.certificate(name); cert != nil {
			parts = append(parts, cert.Issuer.String(), hex.EncodeToString(cert.AuthorityKeyId))
		}
	}
	for _, name := range holdings.Secrets {
		if ref := s.reference(config, name); name == wire.SecretEncryptionConfig {
			parts = append(parts, ref.ID)
		} else {
			parts = append(parts, string(s.Secrets[key(ref)]))
		}
	}
	return digest(parts)
}

// RestartsControlPlane reports whether going from s to next restarts a static pod.
func (s *Set) RestartsControlPlane(next *Set, config *nodeconfig.Config) bool {
	return slices.ContainsFunc(consumers(config), func(c layout.Consumer) bool {
		return c != layout.Kubelet && s.stamp(config, c) != next.stamp(config, c)
	})
}

func digest(parts []string) string {
	data, _ := json.Marshal(parts) // Strings always encode.
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

func (s *Set) certificate(name string) *x509.Certificate {
	cert, _ := pki.ParseCertificate(s.Pairs[name]) // One that is missing is nil.
	return cert
}

// Certificates lists those in use.
func (s *Set) Certificates() []report.Certificate {
	var list []report.Certificate
	for _, name := range slices.Sorted(maps.Keys(s.Pairs)) {
		if cert := s.certificate(name); cert != nil {
			list = append(list, report.Describe(name, cert))
		}
	}
	return list
}

// UrgentAt returns when about a quarter of the certificates' life is left.
func (s *Set) UrgentAt() time.Time { return s.RenewAt.Add(s.RenewAt.Sub(s.Received) / 2) }

// Check returns an error if the certificates, which are issued together, are not valid at this time.
func (s *Set) Check(now time.Time) error {
	cert := s.certificate(wire.CertKubelet)
	switch {
	case cert == nil:
		return nil
	case now.Before(cert.NotBefore), now.After(cert.NotAfter) && now.Before(s.RenewAt):
		return report.Because(report.ClockSkew, fmt.Errorf("this machine's clock is wrong: by it, a new certificate (from %s to %s) is not valid",
			cert.NotBefore.Format(time.RFC3339), cert.NotAfter.Format(time.RFC3339)))
	case now.After(cert.NotAfter):
		return report.Because(report.CertificateExpired, fmt.Errorf("this machine's certificates expired at %s", cert.NotAfter.Format(time.RFC3339)))
	}
	return nil
}
