package pki

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"
)

// maxEndorsements is how many rotations a running program can miss.
const maxEndorsements = 3

// Stage is how far a rotation has come.
type Stage string

// The stages, in order.
const (
	Trusting    Stage = "Trusting"    // both keys are trusted, and the old one issues
	Issuing     Stage = "Issuing"     // both are trusted, and the new one issues
	Distrusting Stage = "Distrusting" // only the new one is left
)

// Rotation is stored with the keys, so that each stage begins with one write.
type Rotation struct {
	Stage Stage `json:"stage"`
	// Loaded is when every machine was first seen to have loaded this stage.
	// Pods and tokens from before then may know only the stage before.
	Loaded time.Time `json:"loaded,omitzero"`
}

// Advance begins a rotation or its next stage, or ends it. The caller has seen the present stage take hold.
func (k *Keys) Advance(now time.Time) error {
	if k.Rotation != nil && k.Rotation.Stage == Distrusting {
		k.Rotation = nil
		return nil
	}
	k.Serial++
	switch {
	case k.Rotation == nil:
		k.Rotation = &Rotation{Stage: Trusting}
		return k.addPairs(now)
	case k.Rotation.Stage == Trusting:
		k.Rotation = &Rotation{Stage: Issuing}
		for _, pairs := range k.Sets {
			// A restore may have added pairs that only verify.
			next := 1 + slices.IndexFunc(pairs[1:], func(p Pair) bool { return p.Key != "" })
			pairs[0], pairs[next] = pairs[next], pairs[0]
		}
		return k.endorse()
	default:
		k.Rotation = &Rotation{Stage: Distrusting}
		for keyset, pairs := range k.Sets {
			k.Sets[keyset] = pairs[:1]
		}
	}
	return nil
}

func (k *Keys) endorse() error {
	pairs := k.Sets[Kubernetes]
	old, err := pairs[len(pairs)-1].Authority()
	if err != nil {
		return fmt.Errorf("read keyset %s: %w", Kubernetes, err)
	}
	next, err := ParseCertificate([]byte(pairs[0].Public))
	if err != nil {
		return fmt.Errorf("read keyset %s: %w", Kubernetes, err)
	}
	der, err := x509.CreateCertificate(rand.Reader, next, old.Certificate, next.PublicKey, old.key)
	if err != nil {
		return fmt.Errorf("sign the new %s with the old: %w", Kubernetes, err)
	}
	k.Endorsements = slices.Insert(k.Endorsements[:min(len(k.Endorsements), maxEndorsements-1)], 0, string(encodeCertificate(der)))
	return nil
}

// Distrusts reports whether a certificate is a keyset's CA, of this cluster or another, that is not among these keys.
// It is false for a CA that neither Keelson nor kOps made.
func (k *Keys) Distrusts(keyset string, ca *x509.Certificate) bool {
	serial, named := strings.CutPrefix(ca.Subject.CommonName, keyset+"-")
	return (named && strings.Trim(serial, "0123456789") == "" || ca.Subject.CommonName == keyset) &&
		!slices.ContainsFunc(k.Sets[keyset], func(p Pair) bool { return p.Public == string(encodeCertificate(ca.Raw)) })
}
