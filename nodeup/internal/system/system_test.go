package system

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/facts"
	"github.com/keelson/keelson/tests/testenv"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// machine is a directory that stands for a host. It runs no program; answer decides how each ends.
type machine struct {
	*System
	t      *testing.T
	in     Input
	ran    []string
	answer func(command string) error
}

func newMachine(t *testing.T, files map[string]string) *machine {
	m := &machine{t: t, in: Input{Config: &nodeconfig.Config{Cluster: "c"}, Balancer: "10.0.0.2"}, answer: func(string) error { return nil }}
	m.System = New(&host.Host{Root: t.TempDir(), Runner: func(cmd *exec.Cmd) error {
		m.ran = append(m.ran, strings.Join(cmd.Args, " "))
		return m.answer(m.ran[len(m.ran)-1])
	}})
	must(t, m.host.OpenLedger("/ledger.json"))
	for path, content := range files {
		m.write(path, content)
	}
	return m
}

func (m *machine) write(path, content string) {
	must(m.t, m.host.WriteFile(path, []byte(content), 0o644))
}

func (m *machine) expect(path, want string) {
	m.t.Helper()
	if got, err := os.ReadFile(m.host.Path(path)); string(got) != want {
		m.t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func (m *machine) try(resources ...engine.Resource) engine.Results {
	m.t.Helper()
	results, err := engine.Run(m.t.Context(), m.host.WithRemovals(resources), engine.Options{})
	must(m.t, err)
	return results
}

// keep converges, and sees that a second pass has nothing to do and starts no program.
func (m *machine) keep(resources ...engine.Resource) {
	m.t.Helper()
	must(m.t, m.try(resources...).Err())
	before := len(m.ran)
	if changes := m.try(resources...).Changes(); len(changes) > 0 || len(m.ran) > before {
		m.t.Errorf("a second pass changed %v, and ran %v", changes, m.ran[before:])
	}
}

func (m *machine) declare(declare func(Input) ([]engine.Resource, error)) []engine.Resource {
	m.t.Helper()
	resources, err := declare(m.in)
	must(m.t, err)
	return resources
}

func TestHostsKeepsOthersLines(t *testing.T) {
	m := newMachine(t, map[string]string{hostsPath: "127.0.0.1 localhost\n\n10.1.1.1 db"})
	const theirs = "127.0.0.1 localhost\n\n10.1.1.1 db\n"
	m.keep(m.Hosts(m.in))
	m.expect(hostsPath, theirs+"10.0.0.2 api.internal.c # keelson\n")

	m.write(hostsPath, "10.6.6.6 api.internal.c # keelson\n"+theirs)
	m.keep(m.Hosts(m.in))
	m.expect(hostsPath, theirs+"10.0.0.2 api.internal.c # keelson\n")

	m.in.Balancer = ""
	m.write(hostsPath, theirs)
	m.keep(m.Hosts(m.in))
	m.expect(hostsPath, theirs+"10.0.0.2 api.internal.c # keelson\n")

	m.in.ControlPlane = []string{"10.0.0.3", "10.0.0.4"} // on a cloud without a balancer
	m.keep(m.Hosts(m.in))
	m.expect(hostsPath, theirs+"127.0.4.43 api.internal.c # keelson\n")

	m.in.Config.Control = &nodeconfig.Control{}
	m.keep(m.Hosts(m.in))
	m.expect(hostsPath, theirs+"127.0.0.1 api.internal.c # keelson\n")

	m.keep()
	m.expect(hostsPath, theirs)
}

func TestTimeServersLeaveTheImagesOwn(t *testing.T) {
	const path, theirs = "/etc/chrony.conf", "server a prefer iburst\nrtcsync\n"
	m := newMachine(t, map[string]string{path: theirs})
	m.in.Facts.TimeUnit, m.in.Config.Host.TimeSync = "chronyd.service", &nodeconfig.TimeSync{Servers: []string{"a", "b"}}
	resources := m.declare(m.timeSync)
	if unit := resources[1]; unit.ID() != "unit/chronyd.service" || !slices.Contains(unit.Needs(), resources[0].ID()) {
		t.Errorf("%s needs %v", unit.ID(), unit.Needs())
	}
	m.keep(resources[0])
	m.expect(path, theirs+"server b prefer iburst\n")
	m.keep()
	m.expect(path, theirs)

	m.in.Facts.Container = true
	if resources := m.declare(m.timeSync); resources != nil {
		t.Error("a container would set its host's clock")
	}
}

func TestKernelSettings(t *testing.T) {
	const swappiness, maps, ports = "/proc/sys/vm/swappiness", "/proc/sys/vm/max_map_count", "/proc/sys/net/ipv4/ip_local_port_range"
	m := newMachine(t, map[string]string{
		"/proc/sys/net/ipv4/ip_forward": "1\n", "/proc/sys/net/bridge/bridge-nf-call-iptables": "1\n", "/proc/sys/net/core/somaxconn": "128\n",
		swappiness: "60\n", maps: "1048576\n", ports: "1024\t65000\n", "/sys/module/overlay/refcnt": "",
		"/proc/sys/kernel/osrelease": "6.1\n", "/lib/modules/6.1/modules.builtin": "kernel/net/bridge/br_netfilter.ko\n",
	})
	m.in.Config.Host.Modules = []string{"an-alias"}
	m.in.Config.Host.Sysctls = map[string]string{"vm.swappiness": "10", "net.ipv4.ip_local_port_range": "0x400  65000"}
	m.keep(m.declare(m.kernel)...)
	m.expect(swappiness, "10\n")
	m.expect(ports, "1024\t65000\n")
	m.expect(maps, "1048576\n")
	m.expect("/proc/sys/net/core/somaxconn", "32768\n")
	if !slices.Equal(m.ran, []string{"modprobe an_alias"}) {
		t.Errorf("ran %v", m.ran)
	}

	m.write(swappiness, "99\n")
	m.keep(m.declare(m.kernel)...)
	m.expect(swappiness, "10\n")

	m.in.Config.Host.Sysctls = map[string]string{"vm.swapiness": "10"}
	err := m.try(m.declare(m.kernel)...).Err()
	if report.CauseOf(err, "") != report.HostSettingFailed || !strings.Contains(err.Error(), "this kernel has no sysctl vm.swapiness") {
		t.Errorf("a misspelt key: %v", err)
	}
	m.expect(swappiness, "60\n")
}

func TestSysctlIsReadBack(t *testing.T) {
	m := newMachine(t, nil)
	must(t, m.host.WriteLink("/proc/sys/a/b", os.DevNull)) // It takes any write, and keeps none.
	if err := m.try(m.sysctl(sysctl{key: "a.b", value: "1"}, nil)).Err(); err == nil || !strings.Contains(err.Error(), `holds "" instead`) {
		t.Errorf("got %v", err)
	}
}

func TestDisabledUnitIsEnabledAgain(t *testing.T) {
	const link, target = "/etc/systemd/system/timers.target.wants/a.timer", "/lib/systemd/system/a.timer"
	m := newMachine(t, nil)
	must(t, m.host.WriteLink(link, target))
	m.keep(engine.Func{Name: "unit/a.timer", Compare: func(context.Context) (*engine.Change, error) { return nil, nil }}, m.disabled("a.timer"))
	if _, err := os.Lstat(m.host.Path(link)); err == nil {
		t.Error("the unit is still enabled")
	}
	m.keep()
	if got, err := os.Readlink(m.host.Path(link)); got != target {
		t.Errorf("the link leads to %q (%v)", got, err)
	}
}

func TestInstalledPackagesNeedNoProgram(t *testing.T) {
	m := newMachine(t, map[string]string{dpkgStatus: "Package: mawk\nStatus: install ok installed\nArchitecture: amd64\nVersion: 1:1.3\nProvides: x (= 1), awk\n" +
		"Description: a\n Package: inner\n\nPackage: half\nStatus: install ok half-installed\n\nPackage: gone\nStatus: deinstall ok config-files\n"})
	m.in.Facts.Packages, m.in.Config.Host.Packages = facts.Apt, []string{"mawk", "mawk=1:1.3", "mawk:amd64", "awk"}
	m.keep(m.declare(m.declarePackages)...)
	m.keep()
	absent := []string{"half", "gone", "inner", "mawk=2"}
	missing, err := m.packages.manager(facts.Apt, nil).missing(t.Context(), absent, false)
	if m.ran != nil || !slices.Equal(missing, absent) {
		t.Errorf("ran %v; missing %v (%v)", m.ran, missing, err)
	}
}

func TestAptRemovesOnlyWhatItInstalled(t *testing.T) {
	const curl, jq = "Package: curl\nStatus: install ok %s\n\n", "Package: jq\nStatus: %s\n"
	m := newMachine(t, map[string]string{dpkgStatus: fmt.Sprintf(curl+jq, "unpacked", "deinstall ok config-files")})
	m.answer = func(command string) error {
		if strings.HasSuffix(command, " install curl jq") {
			m.write(dpkgStatus, fmt.Sprintf(curl+jq, "installed", "install ok installed"))
		}
		return nil
	}
	m.in.Facts.Packages, m.in.Config.Host.Packages = facts.Apt, []string{"curl", "jq"}
	m.keep(m.declare(m.declarePackages)...)
	m.ran = nil
	m.keep()
	if want := []string{"dpkg --no-act --remove jq", "dpkg --remove jq"}; !slices.Equal(m.ran, want) {
		t.Errorf("ran %q", m.ran)
	}
}

func TestDNFRemovesOnlyWhatItInstalled(t *testing.T) {
	m := newMachine(t, nil)
	installed := []string{"bash"}
	m.answer = func(command string) error {
		words := strings.Fields(command)
		if words[0] == "dnf" {
			installed = append(installed, words[slices.Index(words, "install")+1:]...)
			m.write("/var/lib/rpm/rpmdb.sqlite", command)
		} else if !slices.Contains(installed, words[len(words)-1]) {
			return &exec.ExitError{}
		}
		return nil
	}
	m.in.Facts.Packages, m.in.Config.Host.Packages, m.in.Config.Host.TimeSync = facts.DNF, []string{"bash", "jq"}, &nodeconfig.TimeSync{}
	m.keep(m.declare(m.declarePackages)...)
	if slices.ContainsFunc(m.ran, func(c string) bool { return strings.Contains(c, clockPackage) }) {
		t.Errorf("pods would wait for the time daemon: %q", m.ran)
	}
	m.keep(append(m.declare(m.declarePackages), m.timeDaemon(m.in)...)...)
	m.in.Facts.TimeUnit, m.in.Config.Host.Packages = "chronyd.service", nil
	m.keep(append(m.declare(m.declarePackages), m.timeDaemon(m.in)...)...)
	changing := slices.DeleteFunc(m.ran, func(c string) bool { return strings.Contains(c, "--query") || strings.Contains(c, "--test") })
	if want := []string{"dnf --assumeyes --setopt=install_weak_deps=False install jq", "dnf --assumeyes --setopt=install_weak_deps=False install chrony", "rpm --erase jq"}; !slices.Equal(changing, want) {
		t.Errorf("ran %q", changing)
	}
}

func TestOnlyABlankDeviceIsFormatted(t *testing.T) {
	testenv.Root(t)
	s := New(&host.Host{})
	run := func(name string, args ...string) string {
		out, err := s.host.Run(context.Background(), name, args...)
		must(t, err)
		return strings.TrimSpace(string(out))
	}
	disk := filepath.Join(t.TempDir(), "disk")
	run("truncate", "--size=8M", disk)
	mount := nodeconfig.Mount{Device: run("losetup", "--find", "--show", disk), Path: "/nowhere", Filesystem: "ext4", FormatOptions: []string{"-L", "mine"}}
	t.Cleanup(func() { run("losetup", "--detach", mount.Device) })

	change, err := s.filesystem(mount).Plan(t.Context())
	must(t, err)
	must(t, change.Apply(t.Context()))
	if change, err = s.filesystem(mount).Plan(t.Context()); change != nil || err != nil || run("blkid", "-p", "-s", "LABEL", "-o", "value", mount.Device) != "mine" {
		t.Errorf("after formatting: %v, %v", change, err)
	}
	run("mkswap", "--force", mount.Device)
	if change, err = s.filesystem(mount).Plan(t.Context()); change != nil || err == nil || !strings.Contains(err.Error(), "holds swap, not ext4") {
		t.Errorf("a device in use: %v, %v", change, err)
	}
	if change, err = s.filesystem(nodeconfig.Mount{Device: disk + "-absent"}).Plan(t.Context()); change != nil || !errors.Is(err, os.ErrNotExist) {
		t.Errorf("no device: %v, %v", change, err)
	}
}

func TestEnvironmentFileKeepsText(t *testing.T) {
	const value = "a \"b\" $c `d` \\ 'e'\n#f"
	out, err := exec.Command("sh", "-c", string(EnvironmentFile(map[string]string{"V": value}))+`printf %s "$V"`).Output()
	if string(out) != value {
		t.Errorf("got %q (%v)", out, err)
	}
}

func TestIPTablesIsInstalledForAnotherCNI(t *testing.T) {
	m := newMachine(t, map[string]string{dpkgStatus: ""})
	m.in.Facts.Packages = facts.Apt
	if m.iptables(m.in) != nil {
		t.Error("it is declared for a network that does not need it")
	}
	m.in.Config.Network.Portmap = true
	m.answer = func(string) error { return errors.New("no route") }
	change, err := m.iptables(m.in)[0].Plan(t.Context())
	must(t, err)
	if err := change.Apply(t.Context()); report.CauseOf(err, "") != report.HostSettingFailed || !strings.Contains(err.Error(), "needs iptables for hostPort") {
		t.Errorf("without a repository: %v", err)
	}
	m.answer = func(command string) error {
		if strings.HasSuffix(command, " install iptables") {
			m.write(dpkgStatus, "Package: iptables\nStatus: install ok installed\n")
			m.write("/usr/sbin/iptables", "")
		}
		return nil
	}
	m.keep(m.iptables(m.in)...)
	m.expect("/usr/sbin/iptables", "")

	m.in.Config.Host.Packages = []string{"iptables=1.8"}
	if m.iptables(m.in) != nil {
		t.Error("it is declared beside the spec's")
	}
}

func TestUpdatePolicy(t *testing.T) {
	const dropIn = "/etc/systemd/system/dnf-automatic.service.d/10-keelson.conf"
	for _, c := range []struct {
		policy     nodeconfig.UpdatePolicy
		manager    facts.PackageManager
		path, text string
		installs   bool
	}{
		{"", facts.Apt, "", "", false},
		{nodeconfig.ExternalUpdates, facts.Apt, updatesPath, `APT::Periodic::Enable "0";`, false},
		{nodeconfig.AutomaticUpdates, facts.Apt, updatesPath, `APT::Periodic::Unattended-Upgrade "1";`, true},
		{nodeconfig.ExternalUpdates, facts.DNF, dropIn, "ConditionPathExists=!/", false},
		{nodeconfig.AutomaticUpdates, facts.DNF, "", "", false},
	} {
		m := newMachine(t, nil)
		m.in.Facts.Packages, m.in.Config.Host.UpdatePolicy = c.manager, c.policy
		var got host.File
		if files := host.Files(m.declare(m.updates)); len(files) > 0 {
			got = files[0]
		}
		if got.Path != c.path || !strings.Contains(string(got.Content), c.text) || (len(m.declare(m.declarePackages)) > 0) != c.installs {
			t.Errorf("%+v: got %s with %q", c, got.Path, got.Content)
		}
	}
}

func TestUnattendedUpgradesSpareHeldPackages(t *testing.T) {
	const held = "Unattended-Upgrade::Package-Blacklist:: \"libnvidia-\";\nUnattended-Upgrade::Package-Blacklist:: \"nvidia-\";\n"
	m := newMachine(t, nil)
	m.in.Facts.Packages, m.in.Config.Host.HeldPrefixes = facts.Apt, []string{"libnvidia-", "nvidia-"}
	for policy, alone := range map[nodeconfig.UpdatePolicy]bool{"": true, nodeconfig.AutomaticUpdates: false} {
		m.in.Config.Host.UpdatePolicy = policy
		files := host.Files(m.declare(m.updates))
		if len(files) != 1 || !strings.HasSuffix(string(files[0].Content), held) || (string(files[0].Content) == held) != alone {
			t.Errorf("with the policy %q: got %+v", policy, files)
		}
	}
	m.in.Facts.Packages = facts.DNF
	if got := m.declare(m.updates); len(got) > 0 {
		t.Errorf("with dnf: got %v", got)
	}
	m.in.Config.Host.HeldPrefixes = []string{`a";`}
	if _, err := m.updates(m.in); err == nil {
		t.Error("a prefix that would break apt's config was taken")
	}
}
