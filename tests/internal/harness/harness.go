// Package harness drives the built programs against real local clusters, as a user would.
//
// KEELSON_BIN names the programs' directory, if it is not bin/ of the checkout. When a test fails, the
// machines' journals are saved to a directory that its log names; KEELSON_KEEP=1 also leaves its cluster running.
package harness

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/tests/testenv"
)

// commandTimeout ends a command that hangs, long before the test binary's own timeout would skip all cleanup.
const commandTimeout = 20 * time.Minute

// Cluster is one cluster name, with a store, a kubeconfig and a local cloud of its own.
type Cluster struct {
	T    testing.TB
	Name string
	// Dir holds everything; Store is the state store in it.
	Dir, Store string
	// Env is added to each command's environment.
	Env []string

	// Hosts is nil for a local cluster.
	Hosts *Hosts

	// lifetime ends with the test that made the cluster, and not with a subtest.
	lifetime context.Context
	bin      string
	started  time.Time
}

// New prepares a cluster that does not exist yet, and deletes it when the test ends.
func New(t testing.TB) *Cluster {
	t.Helper()
	testenv.Root(t)
	// A short path, because the local cloud keeps a unix socket under it.
	dir, err := os.MkdirTemp("", "keelson-")
	if err != nil {
		t.Fatal(err)
	}
	c := &Cluster{T: t, Name: "test.k8s.local", Dir: dir, Store: filepath.Join(dir, "state"), lifetime: t.Context(), bin: Bin(t), started: time.Now()}
	c.Env = []string{
		"KEELSON_STATE_STORE=" + c.Store,
		"KEELSON_LOCAL_DIR=" + filepath.Join(dir, "local"),
		"KUBECONFIG=" + c.Kubeconfig(),
		"SUDO_USER=",
	}
	t.Cleanup(c.cleanup)
	return c
}

// Bin returns the directory of the built programs.
func Bin(t testing.TB) string {
	t.Helper()
	dir := os.Getenv("KEELSON_BIN")
	if dir == "" {
		dir = filepath.Join(testenv.Checkout(t), "bin")
	}
	// Looking at each program also keeps `go test` from reusing a result after it was rebuilt.
	for _, name := range []string{"keelson", "nodeup", "protokube"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			testenv.Unavailable(t, "needs the built programs: run `make build`")
		}
	}
	return dir
}

// With returns the same cluster for use in a subtest.
func (c *Cluster) With(t testing.TB) *Cluster {
	sub := *c
	sub.T = t
	return &sub
}

// Using makes the cluster's commands run the keelson in another directory.
func (c *Cluster) Using(bin string) *Cluster {
	c.bin = bin
	return c
}

// Kubeconfig returns the path of the cluster's kubeconfig.
func (c *Cluster) Kubeconfig() string { return filepath.Join(c.Dir, "kubeconfig") }

// Logf logs a line with the time since New.
func (c *Cluster) Logf(format string, args ...any) {
	c.T.Helper()
	c.T.Logf("%6.1fs %s", time.Since(c.started).Seconds(), fmt.Sprintf(format, args...))
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
	// CPU is the time of the command and of the programs that it waited for.
	CPU time.Duration
}

// Err describes a failure, with the command's output.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return fmt.Errorf("exit code %d: %s", r.Code, strings.TrimSpace(r.Stdout+r.Stderr))
}

// Command returns keelson with these arguments, set to this cluster and not yet started.
func (c *Cluster) Command(ctx context.Context, args ...string) *exec.Cmd {
	return c.command(ctx, filepath.Join(c.bin, "keelson"), args)
}

func (c *Cluster) command(ctx context.Context, program string, args []string) *exec.Cmd {
	if c.Hosts != nil {
		program, args = c.Hosts.inside(program, args)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = slices.Concat(os.Environ(), []string{"KEELSON_CLUSTER_NAME=" + c.Name}, c.Env)
	cmd.Dir, cmd.WaitDelay = c.Dir, time.Second
	return cmd
}

func (c *Cluster) run(timeout time.Duration, program, stdin string, args []string) Result {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return capture(ctx, c.command(ctx, program, args), stdin)
}

func capture(ctx context.Context, cmd *exec.Cmd, stdin string) Result {
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		fmt.Fprintln(&stderr, err)
	}
	return ResultOf(cmd, stdout.String(), stderr.String())
}

// ResultOf returns how a command ended that printed this. One that never started has the code -1.
func ResultOf(cmd *exec.Cmd, stdout, stderr string) Result {
	r := Result{Stdout: stdout, Stderr: stderr, Code: cmd.ProcessState.ExitCode()}
	if cmd.ProcessState != nil {
		r.CPU = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}
	return r
}

// Try runs keelson, and leaves the result to the caller.
func (c *Cluster) Try(args ...string) Result {
	return c.run(commandTimeout, filepath.Join(c.bin, "keelson"), "", args)
}

// Keelson runs keelson, which must succeed, and returns its standard output.
func (c *Cluster) Keelson(args ...string) string {
	c.T.Helper()
	return c.must("keelson", args, c.Try(args...))
}

func (c *Cluster) must(program string, args []string, r Result) string {
	c.T.Helper()
	if err := r.Err(); err != nil {
		c.T.Fatalf("%s %s: %v", program, strings.Join(args, " "), err)
	}
	return r.Stdout
}

// Create creates a local cluster with these further flags, and waits until it is Ready.
func (c *Cluster) Create(flags ...string) {
	c.T.Helper()
	c.Keelson(append([]string{"create", "cluster", c.Name, "--cloud", "local", "--yes"}, flags...)...)
	c.Ready()
}

// File writes a file under Dir, and returns its path.
func (c *Cluster) File(name, content string) string {
	c.T.Helper()
	path := filepath.Join(c.Dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		c.T.Fatal(err)
	}
	return path
}

// Eventually waits until check returns nil. Past the timeout the test fails with check's last error.
func (c *Cluster) Eventually(what string, timeout time.Duration, check func() error) {
	c.T.Helper()
	start := time.Now()
	for pause := 100 * time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		err := check()
		if err == nil {
			c.Logf("%s (waited %.1fs)", what, time.Since(start).Seconds())
			return
		}
		if time.Since(start) > timeout {
			c.T.Fatalf("%s: not within %s: %v", what, timeout, err)
		}
		time.Sleep(pause)
	}
}

func (c *Cluster) cleanup() {
	if _, err := os.Stat(filepath.Join(c.Store, c.Name, "keelson.json")); err == nil && c.Hosts == nil {
		if c.T.Failed() {
			c.saveJournals()
		}
		if c.T.Failed() && os.Getenv("KEELSON_KEEP") != "" {
			c.T.Logf("kept; use it with: export KEELSON_CLUSTER_NAME=%s %s", c.Name, strings.Join(c.Env, " "))
			return
		}
		if err := c.Try("delete", "cluster", "--yes").Err(); err != nil {
			c.T.Errorf("delete the cluster in %s: %v", c.Dir, err)
			return
		}
	}
	if err := os.RemoveAll(c.Dir); err != nil {
		c.T.Error(err)
	}
}
