package main

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

func TestExportKubeconfig(t *testing.T) {
	const name = "demo.k8s.local"
	isolate(t)
	t.Setenv("KEELSON_CLUSTER_NAME", name)
	keelson(t, "create", "-f", "testdata/demo.yaml")
	if r := try(t, "", "export", "kubeconfig", "--admin"); r.code != 1 || !strings.Contains(r.stderr, "has not been created yet") {
		t.Errorf("before the cluster is built: %+v", r)
	}
	keelson(t, "update", "cluster", "--yes")
	must(t, os.WriteFile(os.Getenv("KUBECONFIG"), []byte("{apiVersion: v1, kind: Config, users: [{name: sso, user: {token: mine}}]}"), 0o600))
	export := func(flags ...string) *api.Config {
		keelson(t, append([]string{"export", "kubeconfig"}, flags...)...)
		config, err := clientcmd.LoadFromFile(os.Getenv("KUBECONFIG"))
		must(t, err)
		return config
	}
	if config := export(); config.AuthInfos[name] != nil || config.Clusters[name].Server != "https://"+os.Getenv("PAPER_BALANCER") {
		t.Errorf("without flags: %+v at %s", config.AuthInfos, config.Clusters[name].Server)
	}
	for flag, lifetime := range map[string]time.Duration{"--admin": 18 * time.Hour, "--admin=30m": 30 * time.Minute} {
		before := time.Now().Truncate(time.Second)
		config := export(flag)
		pair, err := tls.X509KeyPair(config.AuthInfos[name].ClientCertificateData, config.AuthInfos[name].ClientKeyData)
		must(t, err)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(config.Clusters[name].CertificateAuthorityData)
		_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
		if issued := pair.Leaf.NotAfter.Add(-lifetime); err != nil || issued.Before(before) || issued.After(time.Now()) {
			t.Errorf("%s lasts until %s: %v", flag, pair.Leaf.NotAfter, err)
		}
	}
	config := export("--user", "sso", "--internal")
	if config.Contexts[name].AuthInfo != "sso" || config.AuthInfos["sso"].Token != "mine" || config.Clusters[name].Server != "https://internal.invalid:443" {
		t.Errorf("--user and --internal gave %+v at %s", config.Contexts[name], config.Clusters[name].Server)
	}
}
