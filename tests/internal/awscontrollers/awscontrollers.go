//go:build e2e && linux

// Package awscontrollers runs AWS' real cloud controller and external-dns beside a test, with the values that Keelson
// gives their charts. They get their credentials from a metadata service, as on a control-plane machine.
package awscontrollers

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/keelson/keelson/internal/release/build"
	"github.com/keelson/keelson/internal/release/cache"
	"github.com/keelson/keelson/internal/release/kubeversion"
)

// The names of the programs, which are also those of their addons.
const (
	CloudController = "aws-cloud-controller-manager"
	ExternalDNS     = "external-dns"
)

// Build returns the directory of the two programs. The first call compiles them, which takes long, and needs the network.
// One module holds both, since they share most of their code.
func Build(t *testing.T) string {
	t.Helper()
	programs := build.Go{
		Title: "AWS' controllers",
		Modules: []string{
			"k8s.io/cloud-provider-aws@" + kubeversion.For(kubeversion.NewestPrebuilt()).AWSController,
			// The version of external-dns is that of its pinned chart. Two of its clients must be newer to go with the controller's client-go.
			"sigs.k8s.io/external-dns@v0.19.0", "sigs.k8s.io/gateway-api@v1.4.0", "github.com/openshift/client-go@v0.0.0-20251015124057-db0dee36e235",
		},
		Programs: map[string]string{CloudController: "k8s.io/cloud-provider-aws/cmd/aws-cloud-controller-manager", ExternalDNS: "sigs.k8s.io/external-dns"},
	}
	root, err := cache.Dir()
	must(t, err)
	dir, err := programs.Build(t.Context(), &build.Cache{Root: root, Progress: t.Output()})
	must(t, err)
	return dir
}

// Setting is where the programs run. Each endpoint is needed.
type Setting struct {
	// Programs is what Build returned.
	Programs, Kubeconfig string
	// Endpoint answers for every AWS service, and Metadata is a control-plane machine's metadata service.
	Endpoint, Metadata string
}

// values is the part of the two charts' values that makes up a command.
type values struct {
	Args, ExtraArgs, Sources, DomainFilters, ExcludeDomains []string
	Env                                                     []struct{ Name, Value string }
	Policy, TxtOwnerID                                      string
	Provider                                                struct{ Name string }
	TriggerLoopOnEvent                                      bool
}

// externalDNSArgs does as that chart's template does.
func (v values) externalDNSArgs() []string {
	args := append([]string{"--registry=txt", "--provider=" + v.Provider.Name, "--policy=" + v.Policy, "--txt-owner-id=" + v.TxtOwnerID}, v.ExtraArgs...)
	for flag, items := range map[string][]string{"--source=": v.Sources, "--domain-filter=": v.DomainFilters, "--exclude-domains=": v.ExcludeDomains} {
		for _, item := range items {
			args = append(args, flag+item)
		}
	}
	if v.TriggerLoopOnEvent {
		args = append(args, "--events")
	}
	return args
}

// Start runs one of the programs, given its chart's values as JSON, until stop is called or the test ends.
// The end of its log is shown if the test fails.
func (s Setting) Start(t *testing.T, name, chartValues string, moreArgs ...string) (stop func()) {
	t.Helper()
	if s.Endpoint == "" || s.Metadata == "" || s.Kubeconfig == "" {
		t.Fatalf("%s would look for a default endpoint: %+v", name, s)
	}
	var v values
	must(t, json.Unmarshal([]byte(chartValues), &v))
	args := append(v.Args, "--secure-port=0")
	if name == ExternalDNS {
		args = append(v.externalDNSArgs(), "--metrics-address=127.0.0.1:0")
	}
	home := t.TempDir()
	log, err := os.Create(filepath.Join(home, "log"))
	must(t, err)
	cmd := exec.CommandContext(t.Context(), filepath.Join(s.Programs, name), append(append(args, "--kubeconfig="+s.Kubeconfig), moreArgs...)...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = []string{"HOME=" + home, "AWS_ENDPOINT_URL=" + s.Endpoint, "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + s.Metadata}
	for _, variable := range v.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	must(t, cmd.Start())
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() } // It may have ended already.
	t.Cleanup(func() {
		stop()
		must(t, log.Close())
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("%s:\n%s", cmd, text[max(0, len(text)-12000):])
		}
	})
	return stop
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
