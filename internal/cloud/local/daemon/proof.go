package daemon

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/local/api"
)

const proofLifetime = 5 * time.Minute

// identity is what a proof states. A proof is a signature followed by this in JSON.
type identity struct {
	UID       string    `json:"uid"`
	Machine   string    `json:"machine"`
	Challenge string    `json:"challenge"` // its SHA-256
	Issued    time.Time `json:"issued"`
}

func digest(challenge string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(challenge))) }

func prove(key ed25519.PrivateKey, state *api.State, m cloud.Machine, challenge string, now time.Time) ([]byte, error) {
	document, err := json.Marshal(identity{state.Settings.UID, m.ID, digest(challenge), now})
	if err != nil {
		return nil, err
	}
	signature := ed25519.Sign(key, document)
	if state.Fault(api.FaultIdentity, m.ID, m.Group) != nil {
		signature[0]++
	}
	return append(signature, document...), nil
}

func verify(key ed25519.PrivateKey, state *api.State, claim api.Claim, now time.Time) (cloud.Machine, error) {
	refuse := func(reason string) (cloud.Machine, error) {
		return cloud.Machine{}, fmt.Errorf("%w: %s", cloud.ErrRefused, reason)
	}
	split := min(ed25519.SignatureSize, len(claim.Proof))
	signature, document := claim.Proof[:split], claim.Proof[split:]
	var stated identity
	if json.Unmarshal(document, &stated) != nil {
		return refuse("it is not a proof of the local cloud")
	}
	m := state.Machines[stated.Machine]
	switch {
	case stated.UID != state.Settings.UID:
		return refuse("it is for another cluster")
	case !ed25519.Verify(key.Public().(ed25519.PublicKey), document, signature):
		return refuse("its signature is not the cloud's")
	case stated.Challenge != digest(claim.Challenge):
		return refuse("it answers another challenge")
	case now.Sub(stated.Issued) > proofLifetime:
		return refuse("it has expired")
	case m == nil || m.State == cloud.Terminating:
		return refuse("machine " + stated.Machine + " is terminated")
	}
	return m.Machine, nil
}
