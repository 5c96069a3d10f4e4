package gce

import (
	"encoding/base64"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson/keelson/tests/internal/harness"
	"github.com/keelson/keelson/tests/testenv"
	"github.com/keelson/keelson/tests/testenv/netnstest"
)

// The programs that scripts/e2e-cloud finds first. No machine boots, so with BOOTED the commands that need one are
// answered here, and all others by the real keelson. Each of these leaks what it can: the planted secrets, and the admin's key.
const (
	leak = `echo "leaked: $AWS_SECRET_ACCESS_KEY, planted-in-a-file-asset, https://u:planted-in-a-url@example.com, Bearer planted-as-a-token"
grep client-key-data "$KUBECONFIG" | tee "$HOME/admin-key"`
	keelsonStandIn = `case "$BOOTED:$1" in
yes:validate | yes:rolling-update | yes:etcd) ` + leak + `; [ "$1" != "$SIGNAL_AT" ] || kill -TERM "$(cat "$HOME/pid")" ;;
*) [ "$1" != "$FAIL_AT" ] && exec "$REAL" "$@" ;;
esac`
	kubectlStandIn = `[ "$1" = version ] || { ` + leak + `; }`
)

// e2eCloud is one run of scripts/e2e-cloud.
type e2eCloud struct {
	flags string
	env   []string
	code  int
	// says are patterns for report.txt.
	says []string
	dump bool
}

func TestE2ECloudEndsWithOneReportWithoutSecrets(t *testing.T) {
	harness.Bin(t)
	testenv.Program(t, "fake-gcs-server")
	if !netnstest.Enter(t, "") { // The real validate and dump dial the stand-in's addresses.
		return
	}
	booted := "BOOTED=yes"
	for name, run := range map[string]e2eCloud{
		"it passes":           {env: []string{booted}, dump: true, says: []string{`^PASSED\n`, `ok .* Back up etcd`, `ok .* Delete the cluster`, `leaked: REDACTED`, `flag --project`}},
		"no machine comes up": {code: 1, dump: true, says: []string{`^FAILED\n`, `ok .* Create the cluster`, `FAILED \(\d+\) .* Validate it\n`, `ok .* Delete the cluster`}},
		"the preflight fails": {flags: " --node-size e2-huge", code: 1, says: []string{`^FAILED\n`, `FAILED \(1\) .* Create the cluster\n\n`, `no machine type e2-huge`}},
		"it is interrupted": {env: []string{booted, "SIGNAL_AT=rolling-update"}, code: 130, dump: true,
			says: []string{`^FAILED\n`, `FAILED \(130\) .* Replace every machine`, `ok .* Delete the cluster`}},
		"the deletion fails": {env: []string{booted, "FAIL_AT=delete"}, code: 1, dump: true, says: []string{`^FAILED. \S+ is NOT deleted`}},
	} {
		t.Run(name, run.check)
	}
}

func TestE2ECloudFailsAndStillDeletesAVolumeThatIsNotReleased(t *testing.T) {
	f, bin := &fixture{T: t}, t.TempDir()
	for name, script := range map[string]string{
		"keelson": `case $1 in get) exit 1 ;; *) echo "keelson $*" ;; esac`, "kubectl": `[ "$1" != delete ]`, "curl": "echo a page",
	} {
		f.must(os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	}
	cmd := exec.CommandContext(t.Context(), filepath.Join(testenv.Checkout(t), "scripts", "e2e-cloud"))
	cmd.Env = []string{"PATH=" + bin + ":/usr/bin:/bin", "TMPDIR=" + t.TempDir(), "REPORTS=" + t.TempDir(), "CLOUD=gce", "STATE=" + stateStore, "ZONES=" + zoneA}
	output, _ := cmd.CombinedOutput()
	want := regexp.MustCompile(`(?s)keelson delete cluster [^\n]*--delete-volumes.*\nFAILED\n.*Back up etcd.*FAILED \(1\) [^\n]* Delete the workload`)
	if cmd.ProcessState.ExitCode() != 1 || !want.Match(output) {
		t.Errorf("it ended with %v:\n%s", cmd.ProcessState, output)
	}
}

func (run e2eCloud) check(t *testing.T) {
	k, fake := newKeelson(t)
	f, bin, reports, temp, home := &fixture{T: t}, t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()
	for name, script := range map[string]string{"keelson": keelsonStandIn, "kubectl": kubectlStandIn, "curl": "echo a page"} {
		f.must(os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `echo $$ >"$HOME/pid"; exec "$0"`, filepath.Join(testenv.Checkout(t), "scripts", "e2e-cloud"))
	cmd.Env = append(append(k.Env, run.env...), "PATH="+bin+":/usr/bin:/bin", "HOME="+home, "TMPDIR="+temp, "REAL="+filepath.Join(harness.Bin(t), "keelson"),
		"CLOUD=gce", "STATE="+stateStore, "ZONES="+zoneA, "WAIT=1s", "REPORTS="+reports, "AWS_SECRET_ACCESS_KEY=planted-in-the-environment",
		"FLAGS=--project "+project+` --set spec.fileAssets=[{"path":"/etc/thing","content":"planted-in-a-file-asset"}]`+run.flags)
	output, _ := cmd.CombinedOutput()
	archives, _ := filepath.Glob(filepath.Join(reports, "*"))
	if cmd.ProcessState.ExitCode() != run.code || len(archives) != 1 || !strings.Contains(string(output), "The report is "+archives[0]) {
		t.Fatalf("it ended with %v and the reports %q:\n%s", cmd.ProcessState, archives, output)
	}
	if scratch, _ := os.ReadDir(temp); len(scratch) > 0 {
		t.Errorf("it left %v, with the admin's key", scratch)
	}
	files := f.unpack(archives[0])
	for _, pattern := range run.says {
		if !regexp.MustCompile(pattern).MatchString(files["report.txt"]) {
			t.Errorf("want %s in:\n%s", pattern, files["report.txt"])
		}
	}
	if left := fake.Left(); (len(left) > 0) != strings.Contains(files["report.txt"], "NOT deleted") {
		t.Errorf("the cloud has %q, and the report says:\n%s", left, files["report.txt"])
	}
	if hasDump := strings.Contains(files["dump/spec.yaml"], "/etc/thing"); hasDump != run.dump {
		t.Errorf("it has a dump: %t", hasDump)
	}
	secrets := []string{"planted-", base64.StdEncoding.EncodeToString([]byte("planted-in-a-file")[:15])}
	if key, _ := os.ReadFile(filepath.Join(home, "admin-key")); len(key) > 0 {
		secrets = append(secrets, string(key[len(key)/2:][:30]))
	} else if len(run.env) > 0 {
		t.Error("the admin's key was not planted")
	}
	for name, content := range files {
		for _, secret := range secrets {
			if strings.Contains(content, secret) {
				t.Errorf("%s has %q", name, secret)
			}
		}
	}
}

// unpack returns the files in an archive's one folder.
func (f *fixture) unpack(archive string) map[string]string {
	dir, files := f.TempDir(), map[string]string{}
	f.must(exec.CommandContext(f.Context(), "tar", "-xzf", archive, "-C", dir, "--strip-components", "1").Run())
	f.must(fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, path))
		files[path] = string(content)
		return err
	}))
	return files
}
