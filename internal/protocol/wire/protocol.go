package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// The paths. Each is called with POST and a JSON body, apart from the first.
const (
	PathHealth       = "/healthz"
	PathJoin         = "/v1/join"
	PathConfig       = "/v1/config"
	PathCertificates = "/v1/certificates"
	PathSecret       = "/v1/secret"
	PathWatch        = "/v1/watch"
	PathReport       = "/v1/report"
	PathTurn         = "/v1/turn"
	PathOutput       = "/v1/output/" // and a command's ID
)

// The paths that only an admin may call.
const (
	AdminPrefix  = "/v1/admin/"
	AdminStatus  = AdminPrefix + "status"
	AdminPoke    = AdminPrefix + "poke"
	AdminCommand = AdminPrefix + "command"
	AdminTurn    = AdminPrefix + "turn"
	AdminRests   = AdminPrefix + "rests"

	// A viewer may call only these. Under ViewKubernetes stand paths of the Kubernetes API.
	ViewStatus     = "/v1/view/status"
	ViewKubernetes = "/v1/view/kubernetes"
)

// The headers.
const (
	HeaderLocalSecret = "Keelson-Local-Secret"
	// HeaderTo names the protokube that an admin call is for.
	HeaderTo = "Keelson-To"
	// TrailerError says why a stream ended early.
	TrailerError = "Keelson-Error"
)

// Any addresses whichever protokube takes an admin call. A machine's ID addresses the one on that machine.
const Any = ""

// Only addresses the protokube on a machine, which must take the call itself and answer without its peers.
func Only(machineID string) string { return "=" + machineID }

// AdminOrganization marks an admin's certificate, which comes from the wire's CA.
const AdminOrganization = "keelson:admins"

// ViewerOrganization marks the viewers' certificate, which comes from the wire's CA too.
const ViewerOrganization = "keelson:viewers"

// JoinRequest asks that the connection's key be bound to a machine. The first one carries no proof.
type JoinRequest struct {
	UID   string `json:"uid"`
	Nonce string `json:"nonce,omitempty"`
	Proof []byte `json:"proof,omitempty"`
	// Revision is the target of a machine that has joined before.
	Revision int `json:"revision,omitempty"`
}

// JoinResponse admits a machine, or else holds the nonce to make a proof with.
type JoinResponse struct {
	Nonce  string  `json:"nonce,omitempty"`
	Joined *Joined `json:"joined,omitempty"`
}

// Joined is what a machine needs to begin.
type Joined struct {
	Identity Identity `json:"identity"`
	Target   Target   `json:"target"`
	Trust    Trust    `json:"trust"`
	// Balancer is empty until the cloud has made one.
	Balancer string `json:"balancer,omitempty"`
}

// ConfigRequest asks for a group's config. Only the caller's own group is allowed, and is the default.
type ConfigRequest struct {
	Revision int    `json:"revision"`
	Group    string `json:"group,omitempty"`
}

// CertificatesRequest asks for certificates. Only the caller's own node is allowed, and is the default.
type CertificatesRequest struct {
	// Revision is the one whose config gives the lifetime and the API's names. The default is the caller's target.
	Revision int    `json:"revision,omitempty"`
	Node     string `json:"node,omitempty"`
	// Keys maps a certificate's name to its public key, in PKIX DER.
	Keys map[string][]byte `json:"keys"`
}

// CommandRequest asks that a command be passed to a machine's agent.
type CommandRequest struct {
	Machine string  `json:"machine"`
	Command Command `json:"command"`
}

// KeyDigest names a public key, given in PKIX DER.
func KeyDigest(der []byte) string {
	sum := sha256.Sum256(der)
	return hex.EncodeToString(sum[:])
}

// Challenge is what a proof is made for: this cluster, this key and, through the nonce, this time.
func Challenge(uid, keyDigest, nonce string) string {
	sum := sha256.Sum256([]byte(strings.Join([]string{"keelson join", uid, keyDigest, nonce}, "\n")))
	return hex.EncodeToString(sum[:])
}
