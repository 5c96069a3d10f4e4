package staticpod

import (
	"net"
	"strconv"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/layout"
	"github.com/keelson/keelson/nodeup/internal/overlay"
)

func prepareAPIServer(p *Pod, in Input, component nodeconfig.Component) error {
	const c = layout.APIServer
	own := map[string]string{
		"advertise-address": in.Address,
		"secure-port":       strconv.Itoa(nodeconfig.APIPort),
		// Without this a server that is told to stop waits a minute for its watches.
		"shutdown-watch-termination-grace-period": "1s",

		"client-ca-file":                              c.Bundle(pki.Kubernetes),
		"tls-cert-file":                               c.Pair(wire.CertAPIServer),
		"tls-private-key-file":                        c.Pair(wire.CertAPIServer),
		"kubelet-certificate-authority":               c.Bundle(pki.Kubernetes),
		"kubelet-client-certificate":                  c.Pair(wire.CertKubeletClient),
		"kubelet-client-key":                          c.Pair(wire.CertKubeletClient),
		"etcd-cafile":                                 c.Bundle(pki.EtcdClients),
		"etcd-certfile":                               c.Pair(wire.CertEtcdClient),
		"etcd-keyfile":                                c.Pair(wire.CertEtcdClient),
		"requestheader-client-ca-file":                c.Bundle(pki.Aggregator),
		"proxy-client-cert-file":                      c.Pair(wire.CertAggregator),
		"proxy-client-key-file":                       c.Pair(wire.CertAggregator),
		"service-account-signing-key-file":            c.Secret(wire.SecretServiceAccountKey),
		"encryption-provider-config":                  c.Secret(wire.SecretEncryptionConfig),
		"encryption-provider-config-automatic-reload": "true",
	}
	if overlay.Value(component.Flags, "audit-log-path", "-") != "-" {
		own["audit-log-maxsize"], own["audit-log-maxbackup"] = "100", "10"
	}
	// This machine's own services call loopback. The balancer and the Service kubernetes call the machine's address.
	p.expectedAt = []string{net.JoinHostPort("127.0.0.1", own["secure-port"]), net.JoinHostPort(in.Address, own["secure-port"])}
	p.serverName = nodeconfig.APIName(in.Config.Cluster)
	if in.Restores > 0 {
		p.restores = strconv.Itoa(in.Restores)
	}
	p.flags = overlay.Flags(own, component.Flags)
	// The spec's keys verify tokens besides the cluster's own.
	const keys = "service-account-key-file"
	p.flags[keys] = append([]string{c.Bundle(pki.ServiceAccount)}, component.Flags[keys]...)
	return admitProbes(p, in.Config.Host)
}

// clientFlags are those of a component that is a client of the API, and serves its health and metrics.
// With both CAs at hand it starts without asking the API for them.
func clientFlags(c layout.Consumer, port string) map[string]string {
	return map[string]string{
		"secure-port":                  port,
		"kubeconfig":                   c.Kubeconfig(),
		"authentication-kubeconfig":    c.Kubeconfig(),
		"authorization-kubeconfig":     c.Kubeconfig(),
		"client-ca-file":               c.Bundle(pki.Kubernetes),
		"requestheader-client-ca-file": c.Bundle(pki.Aggregator),
	}
}

func prepareControllerManager(p *Pod, _ Input, component nodeconfig.Component) error {
	const c = layout.ControllerManager
	own := clientFlags(c, "10257")
	own["root-ca-file"] = c.Bundle(pki.Kubernetes)
	own["service-account-private-key-file"] = c.Secret(wire.SecretServiceAccountKey)
	own["cluster-signing-cert-file"] = layout.Issuer()
	own["cluster-signing-key-file"] = c.Secret(wire.SecretKubernetesCAKey)
	p.flags = overlay.Flags(own, component.Flags)
	return nil
}

func prepareScheduler(p *Pod, _ Input, component nodeconfig.Component) error {
	own := clientFlags(layout.Scheduler, "10259")
	if len(component.Config) > 0 {
		config, err := overlay.YAML(overlay.Object{
			"apiVersion":       "kubescheduler.config.k8s.io/v1",
			"kind":             "KubeSchedulerConfiguration",
			"clientConnection": overlay.Object{"kubeconfig": own["kubeconfig"]},
		}, component.Config)
		if err != nil {
			return err
		}
		own["config"] = p.addFile("config.yaml", config)
	}
	p.flags = overlay.Flags(own, component.Flags)
	return nil
}
