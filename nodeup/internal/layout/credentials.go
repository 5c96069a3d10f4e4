package layout

import (
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/wire"
)

// Consumer is a service that reads credentials.
type Consumer string

// The consumers. Each is also the name of its own certificate.
const (
	Kubelet           Consumer = wire.CertKubelet
	APIServer         Consumer = wire.CertAPIServer
	ControllerManager Consumer = wire.CertControllerManager
	Scheduler         Consumer = wire.CertScheduler
)

// credentialRoot holds a directory for each consumer.
const credentialRoot = "/etc/keelson/credentials"

// Dir holds all of a consumer's credentials and no other's. A pod mounts the directory, at the same
// path, because files in it are replaced.
func (c Consumer) Dir() string { return credentialRoot + "/" + string(c) }

// Pair is the file with a certificate and its key, by wire name. They share a file so that they
// change together; give it for both flags.
func (c Consumer) Pair(certificate string) string { return c.Dir() + "/" + certificate + ".pem" }

// Bundle is the file with all that is trusted of a keyset.
func (c Consumer) Bundle(keyset string) string { return c.Dir() + "/" + keyset + ".crt" }

// Secret is the file with a secret, by wire name.
func (c Consumer) Secret(name string) string { return c.Dir() + "/" + name }

// Kubeconfig reaches the API at nodeconfig.APIName, or on loopback from the control plane.
// The API server has none.
func (c Consumer) Kubeconfig() string { return c.Dir() + "/kubeconfig" }

// Issuer is the controller manager's file with the one CA certificate that goes with
// wire.SecretKubernetesCAKey.
func Issuer() string { return ControllerManager.Dir() + "/issuer.crt" }

// Holdings lists what is in a consumer's directory, by wire name and keyset name.
type Holdings struct{ Pairs, Bundles, Secrets []string }

// Holdings returns what the consumer is given.
func (c Consumer) Holdings() Holdings {
	switch c {
	case Kubelet:
		return Holdings{Pairs: []string{wire.CertKubelet, wire.CertKubeletServer}, Bundles: []string{"kubernetes-ca"}}
	case APIServer:
		return Holdings{
			Pairs:   []string{wire.CertAPIServer, wire.CertKubeletClient, wire.CertEtcdClient, wire.CertAggregator},
			Bundles: []string{"kubernetes-ca", "apiserver-aggregator-ca", "etcd-clients-ca", "service-account"},
			Secrets: []string{wire.SecretEncryptionConfig, wire.SecretServiceAccountKey},
		}
	case ControllerManager:
		return Holdings{
			Pairs:   []string{wire.CertControllerManager},
			Bundles: []string{"kubernetes-ca", "apiserver-aggregator-ca"},
			Secrets: []string{wire.SecretServiceAccountKey, wire.SecretKubernetesCAKey},
		}
	}
	return Holdings{Pairs: []string{string(c)}, Bundles: []string{"kubernetes-ca", "apiserver-aggregator-ca"}}
}

// ID names the resource, declared by the agent, that is in sync once all of the consumer's files are.
// List it in a unit's Inputs, and the unit restarts when Credentials.Stamps changes.
func (c Consumer) ID() engine.ID { return engine.ID("credentials/" + string(c)) }

// DirID names the consumer's directory, which the agent declares.
func (c Consumer) DirID() engine.ID { return host.DirID(c.Dir()) }

// Credentials is what rendering needs to know of the machine's credentials. The zero value renders too.
type Credentials struct {
	// Stamps change when a consumer must restart to use new credentials. A static pod carries its own
	// in an annotation.
	Stamps map[Consumer]string
	// Restores grows with each restore of etcd.
	Restores int
	// DockerConfig is the secret that Containerd.Credentials names.
	DockerConfig []byte
}
