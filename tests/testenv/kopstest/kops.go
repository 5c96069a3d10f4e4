//go:build e2e && linux

// Package kopstest runs the real kOps, built from its Go module, so that tests adopt clusters that Keelson did not describe.
package kopstest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/release/build"
	"github.com/keelson/keelson/internal/release/cache"
)

// Build returns the directory of kOps' CLI and its nodeup. The first call takes long, and needs the network.
func Build(t testing.TB) string {
	t.Helper()
	recipe := build.Go{
		Title: "kOps", Programs: map[string]string{"kops": "k8s.io/kops/cmd/kops", "nodeup": "k8s.io/kops/cmd/nodeup"},
		// This is the newest commit that builds with this project's Go.
		Modules: []string{"k8s.io/kops@v1.35.0-beta.1.0.20260331142617-440ba636295e"},
	}
	dir, err := cache.Dir()
	if err == nil {
		dir, err = recipe.Build(t.Context(), &build.Cache{Root: dir, Progress: t.Output()})
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// Release serves kOps' nodeup, and in the place of its other programs one that only waits.
func Release(programs string) http.Handler {
	const idle = "#!/bin/sh\nexec sleep infinity\n"
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name, nodeup := path.Base(r.URL.Path), filepath.Join(programs, "nodeup"); {
		case name == "nodeup":
			http.ServeFile(w, r, nodeup)
		case name == "nodeup.sha256":
			digest, _ := asset.Digest(nodeup) // kOps refuses an empty one.
			fmt.Fprintln(w, digest)
		case strings.HasSuffix(name, ".sha256"):
			fmt.Fprintf(w, "%x\n", sha256.Sum256([]byte(idle)))
		default:
			fmt.Fprint(w, idle)
		}
	})
}

// Kops is the CLI, set to one store. It must run in a network namespace without a route out.
type Kops struct {
	program string
	env     []string
}

// New takes Build's directory, the URLs of a Release and of S3, and the variables that lead to the other services.
func New(t testing.TB, programs, release, s3 string, env []string) Kops {
	k := Kops{program: filepath.Join(programs, "kops"), env: slices.Concat(env, []string{
		"HOME=" + t.TempDir(), "KOPS_BASE_URL=" + release + "/kops/1.35.0", "KOPS_FEATURE_FLAGS=-ImageDigest", "S3_ENDPOINT=" + s3,
	})}
	for _, variable := range env {
		if name, _, _ := strings.Cut(variable, "="); name == "AWS_ACCESS_KEY_ID" || name == "AWS_SECRET_ACCESS_KEY" {
			k.env = append(k.env, "S3"+strings.TrimPrefix(variable, "AWS"))
		}
	}
	return k
}

// Try returns the command's output, also with an error.
func (k Kops) Try(t testing.TB, args ...string) (string, error) {
	// kOps would go on trying a task that fails for ten minutes.
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, k.program, args...)
	cmd.Env = k.env
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// Run is Try for a command that must succeed.
func (k Kops) Run(t testing.TB, args ...string) string {
	t.Helper()
	output, err := k.Try(t, args...)
	if err != nil {
		t.Fatalf("kops %s: %v\n%s", strings.Join(args, " "), err, output[max(0, len(output)-6000):])
	}
	return output
}

// Create makes a cluster and its cloud's resources. more, if not empty, is YAML that is merged into its spec.
func (k Kops) Create(t testing.TB, name, image, more string, flags ...string) {
	t.Helper()
	// kOps would fetch its default channel, and choose sizes by the offers of reserved instances, which moto lacks.
	k.Run(t, append([]string{
		"create", "cluster", name, "--cloud", "aws", "--image", image, "--channel", "none", "--control-plane-size", "t3.medium", "--node-size", "t3.medium",
	}, flags...)...)
	if more != "" {
		stored := k.Run(t, "get", "cluster", name, "-o", "json")
		merged := must(jsonpatch.MergePatch([]byte(stored[strings.Index(stored, "{"):]), must(yaml.YAMLToJSON([]byte("spec: "+more)))))
		file := filepath.Join(t.TempDir(), "cluster.yaml")
		must(0, os.WriteFile(file, must(yaml.JSONToYAML(merged)), 0o600))
		k.Run(t, "replace", "-f", file)
	}
	k.Run(t, "update", "cluster", name, "--yes", "--create-kube-config=false")
}

// Plan returns what kOps would change, or "".
func (k Kops) Plan(t testing.TB, name string) string {
	t.Helper()
	output := k.Run(t, "update", "cluster", name, "--create-kube-config=false")
	if strings.Contains(output, "No changes need to be applied") {
		return ""
	}
	return output[max(0, strings.Index(output, "Will ")):]
}
