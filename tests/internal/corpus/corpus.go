// Package corpus takes real kOps inputs through the built keelson, against a stand-in for a cloud.
// No machine boots, so keelson dials no balancer.
package corpus

import (
	"bytes"
	"encoding/json"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson/keelson/tests/internal/harness"
	"github.com/keelson/keelson/tests/testenv"
	"github.com/keelson/keelson/tests/testenv/charts"
	"github.com/keelson/keelson/tests/testenv/imagestest"
)

// Specs returns the paths of a cloud's spec files.
func Specs(t testing.TB, cloud string) (paths []string) {
	all, err := filepath.Glob(filepath.Join(testenv.Corpus(t), "*specs", "*.yaml"))
	must(t, err)
	ours := regexp.MustCompile(`(?m)^  cloudProvider: ` + cloud + `$`)
	for _, path := range all {
		text, err := os.ReadFile(path)
		if must(t, err); ours.Match(text) {
			paths = append(paths, path)
		}
	}
	return paths
}

// Command returns the arguments of one of the `create cluster` commands.
func Command(t testing.TB, name string) []string {
	data, err := os.ReadFile(filepath.Join(testenv.Corpus(t), "commands.json"))
	must(t, err)
	var commands map[string][]string
	if must(t, json.Unmarshal(data, &commands)); commands[name] == nil {
		t.Fatalf("the corpus has no command %s", name)
	}
	return commands[name]
}

// Keelson is the built program, with a home of its own and mirrors on loopback.
type Keelson struct {
	// Env is all of its environment. The caller adds the store and the cloud's endpoints.
	Env  []string
	path string
}

// New stands in for the releases, for these charts, and for the programs that keelson uploads.
func New(t testing.TB, pinned ...charts.Chart) *Keelson {
	home := t.TempDir()
	for _, arch := range []string{"linux-amd64", "linux-arm64"} {
		must(t, os.Mkdir(filepath.Join(home, arch), 0o755))
		for _, name := range []string{"nodeup", "protokube"} {
			must(t, os.WriteFile(filepath.Join(home, arch, name), []byte(arch+name), 0o755))
		}
	}
	repository := httptest.NewServer(charts.Repository(pinned))
	t.Cleanup(repository.Close)
	return &Keelson{path: filepath.Join(harness.Bin(t), "keelson"), Env: []string{
		"HOME=" + home, "KEELSON_PROGRAMS=" + home, "KEELSON_CHART_MIRROR=" + repository.URL, "KEELSON_FILE_MIRROR=" + imagestest.Mirror(t).URL,
	}}
}

// Try runs keelson, and leaves the result to the caller.
func (k *Keelson) Try(t testing.TB, args ...string) harness.Result {
	cmd := exec.CommandContext(t.Context(), k.path, args...)
	var stdout, stderr bytes.Buffer
	cmd.Env, cmd.Stdout, cmd.Stderr = k.Env, &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return harness.ResultOf(cmd, stdout.String(), stderr.String())
}

// Run runs keelson, which must succeed.
func (k *Keelson) Run(t testing.TB, args ...string) harness.Result {
	t.Helper()
	r := k.Try(t, args...)
	if err := r.Err(); err != nil {
		t.Fatalf("keelson %s: %v", strings.Join(args, " "), err)
	}
	return r
}

// Store stores a spec file and returns its cluster's name, unless `check` finds an error or an unsupported field in it.
func (k *Keelson) Store(t testing.TB, path string) (name string, supported bool) {
	t.Helper()
	var report struct {
		Errors, Unsupported []struct{ Path, Message string }
	}
	must(t, json.Unmarshal([]byte(k.Try(t, "check", "-f", path, "-o", "json").Stdout), &report))
	if len(report.Errors)+len(report.Unsupported) > 0 {
		t.Logf("%+v", report)
		return "", false
	}
	k.Run(t, "create", "-f", path)
	text, err := os.ReadFile(path)
	must(t, err)
	return regexp.MustCompile(`(?ms)^kind: Cluster$.*?^  name: (\S+)`).FindStringSubmatch(string(text))[1], true
}

// Cycle builds a stored cluster, expects an empty plan, and deletes it. left lists all that the cloud has.
func (k *Keelson) Cycle(t testing.TB, name string, left func() []string) {
	t.Helper()
	before := strings.Join(left(), "\n")
	if k.Run(t, "update", "cluster", name, "--yes"); strings.Join(left(), "\n") == before {
		t.Fatal("the update made nothing")
	}
	k.Run(t, "update", "cluster", name, "--detailed-exitcode")
	if said := k.Run(t, "delete", "cluster", name, "--yes").Stderr; !strings.Contains(said, "If the bucket keeps versions") {
		t.Errorf("the deletion does not say where the keys may still be:\n%s", said)
	}
	if after := strings.Join(left(), "\n"); after != before {
		t.Errorf("the cloud had:\n%s\nand after the deletion it has:\n%s", before, after)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
