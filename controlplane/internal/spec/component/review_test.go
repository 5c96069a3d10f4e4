package component

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/keelson/keelson/internal/release/kubeversion"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
	"github.com/keelson/keelson/tests/testenv"
	"github.com/keelson/keelson/tests/testenv/apiserver"
)

var (
	cases = flag.Int("cases", 12, "how many random specs go to each real program")
	seed  = flag.Uint64("seed", 1, "the seed of those specs")
)

// words are settings whose values are words, each with some that work and some that do not. Numbers, durations,
// switches and gates are drawn from the whole catalog.
var words = map[string]map[string][]any{
	apiServer: {
		"enable-admission-plugins":  {"NodeRestriction,AlwaysPullImages", "PodSecurityPolicy", "EventRateLimit", "PodNodeSelector"},
		"disable-admission-plugins": {"NodeRestriction", "DefaultStorageClass", "Nothing"},
		"admission-control":         {"LimitRanger"},
		"authorization-mode":        {"Node,RBAC", "Node,RBAC,Webhook", "Node,RBAC,Node", "node"},
		"oidc-issuer-url":           {"https://127.0.0.1:1", "http://127.0.0.1:1"},
		"oidc-client-id":            {"a"},
		"audit-log-path":            {"-"},
		"audit-log-format":          {"json", "yaml"},
		"audit-log-mode":            {"batch", "async"},
		"tls-min-version":           {"VersionTLS13", "TLS13"},
		"tls-cipher-suites":         {"TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", "ECDHE-RSA-AES128-GCM-SHA256"},
		"service-node-port-range":   {"30000-31000", "30000:31000"},
		"storage-backend":           {"etcd3", "etcd2"},
		"logging-format":            {"text", "yaml"},
		"insecure-port":             {"0"},
		"apiserver-count":           {"3"},

		"cors-allowed-origins":                 {`//example\.com$`, "example.com", "^(a$"},
		"etcd-servers-overrides":               {"/events=http://127.0.0.1:1"},
		"runtime-config":                       {"api/alpha=false", "batch/v1", "api/all=on", "batch=true", "batch/v1/CronJobs=false"},
		"strict-transport-security-directives": {"max-age=60,preload", "maxage=60"},
		"watch-cache-sizes":                    {"pods#0", "pods=0"},
		"tls-curve-preferences":                {"29,23", "X25519", "7"},
		"tls-sni-cert-key":                     {"only.crt"},
		"api-audiences":                        {"a,b", `a"b`},
	},
	controllerManager: {"leader-elect-resource-lock": {"leases", "endpoints"}, "pod-eviction-timeout": {"1m"}, "leader-elect-renew-deadline": {"2s", "14s", "15s"}},
	scheduler:         {"policy-config-file": {"/x"}, "tls-min-version": {"VersionTLS12"}, "kube-api-burst": {"many"}},
	proxy: {
		"proxy-mode": {"nftables", "userspace"}, "detect-local-mode": {"NodeCIDR", "BridgeInterface", "Node"},
		"metrics-bind-address": {"0.0.0.0", "0.0.0.0:10249", "localhost"}, "bind-address": {"::", "any"},
		"nodeport-addresses": {"primary", "10.0.0.0/8", "10.0.0.1", "localhost"}, "cluster-cidr": {"10.0.0.0/8", "10.0.0.0"},
	},
	kubeletProgram: {
		"hairpinMode": {"none", "on"}, "topologyManagerPolicy": {"restricted", "Restricted"}, "topologyManagerScope": {"pod", "node"},
		"reservedSystemCPUs": {"0", "1-0"}, "kubeReservedCgroup": {"/a"}, "podLogsDir": {"/var/log/pods", "/var/log/pods/"},
		"enforceNodeAllocatable": {[]any{"pods"}, []any{"pods", "kube-reserved"}, []any{"none"}, []any{"none", "pods"}, []any{"all"}},
		"memorySwap":             {map[string]any{"swapBehavior": "LimitedSwap"}, map[string]any{"swapBehavior": "UnlimitedSwap"}},
		"crashLoopBackOff":       {map[string]any{"maxContainerRestartPeriod": "30s"}, map[string]any{"maxContainerRestartPeriod": "1h"}},
		"tlsMinVersion":          {"VersionTLS12", "1.2"},
		"memoryThrottlingFactor": {0, 0.8, 0.9, 1.5}, "maxPods": {"64"}, "clusterDNS": {[]any{"10.0.0.1"}, "10.0.0.1"},
		"logging": {map[string]any{"vmodule": "a=1"}, map[string]any{"vmodule": []any{map[string]any{"filePattern": "a", "verbosity": 1}}}, map[string]any{"verbosity": "2"}},
	},
}

// flagWords are words for the flags of all programs, of which each gets those that it has.
var flagWords = map[string][]any{
	"vmodule": {"httplog=2,a*=1", "many", "a=b"}, "log-text-info-buffer-size": {"0", "1Ki", "1KB"},
	"show-hidden-metrics-for-version": {"1.33", "1.34", "1.35", "1.36", "all"},
	"emulated-version":                {"latest", "1.34.3"},
	"node-labels":                     {"a=b", "a", "a=b c"}, "register-with-taints": {"a=b:NoSchedule", "a=b:Never"},
	"reserved-memory": {"0:memory=1Gi", "memory=1Gi", "0:cpu=1"}, "eviction-hard": {"memory.available<1Gi", "memory.available=1Gi"},
	"manifest-url-header": {"a:b", "a=b"}, "address": {"0.0.0.0", "any"},
}

var byType = map[string][]any{
	"int": {-1, 0, 1, 90, 70000}, "number": {-1, 0, 0.01, 2}, "duration": {"-1s", "0s", "500ms", "20s", "2h"}, "bool": {true, false},
}

// ownSettings are those that the test needs as they are, and two that depend on the host: on a file which nodeup may add,
// and on its version of cgroups.
var ownSettings = strings.Fields("encryption-provider-config-automatic-reload singleProcessOOMKill secure-port leader-elect leader-migration enable-leader-migration failCgroupV1 help version cleanup init-only")

// draw returns one to three settings for a program, under extraArgs or config.
func draw(random *rand.Rand, name, series string) spec.Settings {
	section, under, gates := name, "extraArgs", "feature-gates"
	if name == kubeletProgram {
		section, under, gates = kubeletConfig, "config", "featureGates"
	}
	typed := slices.DeleteFunc(catalog(series, section), func(e entry) bool {
		// The scheduler looks at these only once it has reached an API server. The controller manager has the same rules.
		late := name == scheduler && strings.HasPrefix(e.name, "leader-elect")
		return late || byType[e.typ] == nil || strings.Contains(e.name, ".") || slices.Contains(ownSettings, e.name)
	})
	chosen := map[string]any{}
	settings := map[string]any{"extraArgs": map[string]any{}}
	settings[under] = chosen
	for range 1 + random.IntN(3) {
		switch random.IntN(5) {
		case 4:
			flag := oneFrom(random, slices.DeleteFunc(names(series, name), func(flag string) bool { return flagWords[flag] == nil }))
			settings["extraArgs"].(map[string]any)[flag] = oneFrom(random, flagWords[flag])
		case 0:
			key := oneFrom(random, slices.Sorted(maps.Keys(words[name])))
			chosen[key] = oneFrom(random, words[name][key])
		case 1:
			chosen[gates] = map[string]any{oneFrom(random, names(oneFrom(random, kubeversion.All()).Series(), gateSection)): random.IntN(2) == 0}
		default:
			e := oneFrom(random, typed)
			chosen[e.name] = oneFrom(random, byType[e.typ])
		}
	}
	return asRead(settings)
}

func oneFrom[T any](random *rand.Rand, list []T) T { return list[random.IntN(len(list))] }

// asRead gives values the types that they have in a spec that was read.
func asRead(v map[string]any) (s spec.Settings) {
	data, _ := json.Marshal(v)
	decoder := json.NewDecoder(strings.NewReader(string(data)))
	decoder.UseNumber()
	_ = decoder.Decode(&s)
	return s
}

// starts runs a program until it prints a line that it reaches only with settings that it accepts. If it ends before, said is its last words.
func starts(t *testing.T, sign string, env []string, program string, args ...string) (ok bool, said string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = t.TempDir(), env
	output, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.Contains(lines.Text(), sign) && !strings.Contains(lines.Text(), "FLAG: ") {
			return true, ""
		}
		if line := lines.Text(); said == "" || complaint.MatchString(line) {
			said = line
		}
	}
	if ctx.Err() != nil {
		t.Fatalf("%s %v neither started nor ended: %s", program, args, said)
	}
	return false, said
}

var complaint = regexp.MustCompile(`^(E\d|F\d|[Ee]rror|panic|invalid)|"level":"(warn|fatal)"`)

func writeFile(t *testing.T, name string, data []byte) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// both gives settings to Keelson and to the real program. The kubelet and kube-proxy are stopped before they touch this host,
// so what they check only after that is not compared.
func both(t *testing.T, dir, etcd, name, version string, settings spec.Settings) (refusals []Refusal, started bool, said string) {
	c, g := &spec.Cluster{Spec: spec.ClusterSpec{KubernetesVersion: version}}, &spec.InstanceGroup{}
	var flags nodeconfig.Flags
	sign, nobody := absent, []string{"--master=https://127.0.0.1:1", "--secure-port=0"}
	var args []string
	switch name {
	case apiServer:
		key, err := keyutil.MakeEllipticPrivateKeyPEM()
		if err != nil {
			t.Fatal(err)
		}
		keyFile := writeFile(t, "key", key)
		c.Spec.KubeAPIServer, sign = settings, "Serving securely on"
		flags = APIServer(c, nodeconfig.Flags{"enable-admission-plugins": {AdmissionPlugins}, "authorization-mode": {"Node,RBAC"}}).Flags
		args = []string{
			"--etcd-servers=" + etcd, "--cert-dir=.", "--bind-address=127.0.0.1", "--advertise-address=192.0.2.1", fmt.Sprint("--secure-port=", freePort(t)),
			"--service-account-issuer=https://a.invalid", "--service-account-key-file=" + keyFile, "--service-account-signing-key-file=" + keyFile,
		}
	case controllerManager:
		c.Spec.KubeControllerManager, sign, args = settings, "to acquire leader lease", nobody
		flags = ControllerManager(c, nil).Flags
	case scheduler:
		c.Spec.KubeScheduler, sign, args = settings, "Starting Kubernetes Scheduler", nobody
		flags = pod(programAt(scheduler, version), settings, nil).Flags
	case proxy:
		c.Spec.KubeProxy, args = settings, []string{"--kubeconfig=" + absent}
		flags = Proxy(c, nil).Flags
	case kubeletProgram:
		c.Spec.Kubelet, c.Spec.Networking.AmazonVPC = settings, spec.Settings{} // With this network no shutdown period is added later.
		compiled := Kubelet(c, g, spec.Settings{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "failCgroupV1": false})
		flags = compiled.Flags
		config, err := json.Marshal(compiled.Config)
		if err != nil {
			t.Fatal(err)
		}
		args = []string{"--config=" + writeFile(t, "config", config), "--root-dir=" + t.TempDir(), "--cert-dir=.", "--kubeconfig=" + absent}
	}
	for flag, values := range flags {
		for _, value := range values {
			args = append(args, "--"+flag+"="+value)
		}
	}
	started, said = starts(t, sign, []string{}, filepath.Join(dir, name), args...)
	return append(Refusals(c), KubeletRefusals(c, g)...), started, said
}

func TestRefusalsAgreeWithTheRealPrograms(t *testing.T) {
	dir := *programsDir
	if dir == "" {
		dir = filepath.Dir(testenv.Program(t, "kubelet"))
	}
	version := regexp.MustCompile(`1\.\d+\.\d+`).FindString(output(t, dir, kubeletProgram, "--version"))
	etcd := apiserver.Etcd(t)
	for i, name := range []string{apiServer, controllerManager, scheduler, proxy, kubeletProgram} {
		t.Run(name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(*seed, uint64(i)))
			compare(t, func() (any, []Refusal, bool, string) {
				settings := draw(random, name, kubeversion.For(version).Series())
				refusals, started, said := both(t, dir, etcd, name, version, settings)
				return settings, refusals, started, said
			})
		})
	}
}

func TestEtcdRefusalsAgreeWithEtcd(t *testing.T) {
	program, random := testenv.Program(t, "etcd"), rand.New(rand.NewPCG(*seed, 0))
	pool := map[string][]string{
		"HEARTBEAT_INTERVAL": {"0", "10", "201", "100ms"}, "ELECTION_TIMEOUT": {"499", "500", "50001", "1s"},
		"QUOTA_BACKEND_BYTES": {"8589934592", "8Gi"}, "SNAPSHOT_COUNT": {"5000", "-1"}, "LOG_LEVEL": {"debug", "verbose"},
		"AUTO_COMPACTION_MODE": {"revision", "time"}, "AUTO_COMPACTION_RETENTION": {"1", "5m", "1d"},
		"BACKEND_BATCH_INTERVAL": {"10ms", "10"}, "ENABLE_PPROF": {"false", "no"}, "TLS_MIN_VERSION": {"TLS1.3", "1.3"},
	}
	compare(t, func() (any, []Refusal, bool, string) {
		var etcd spec.EtcdCluster
		for range 1 + random.IntN(2) {
			name := oneFrom(random, slices.Sorted(maps.Keys(pool)))
			etcd.Manager.Env = append(etcd.Manager.Env, spec.EnvVar{Name: "ETCD_" + name, Value: oneFrom(random, pool[name])})
		}
		var env []string
		for name, value := range EtcdEnv(etcd) {
			env = append(env, name+"="+value)
		}
		const client, peer = "unix://client:0", "unix://peer:0"
		started, said := starts(t, "starting etcd server", env, program, "--data-dir=etcd", "--listen-client-urls="+client, "--advertise-client-urls="+client,
			"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
		return env, EtcdRefusals(etcd), started, said
	})
}

// compare fails on each case in which Keelson and the program disagree, and reports the rate.
func compare(t *testing.T, try func() (settings any, refusals []Refusal, started bool, said string)) {
	var agreed, refused int
	for range *cases {
		settings, refusals, started, said := try()
		switch refusals = slices.DeleteFunc(refusals, func(r Refusal) bool { return r.Doubt }); {
		case started && len(refusals) > 0:
			t.Errorf("it starts with %v, and Keelson refuses: %v", settings, refusals)
		case !started && len(refusals) == 0:
			t.Errorf("Keelson passes %v, and it says: %.400s", settings, said)
		case !started:
			refused++
			fallthrough
		default:
			agreed++
		}
	}
	t.Logf("agreed on %d of %d, of which both refused %d", agreed, *cases, refused)
}

func TestRefusalsNameTheFieldAndTheCause(t *testing.T) {
	for _, c := range []struct{ version, spec, field, reason string }{
		{"1.34.3", `{"kubeAPIServer": {"featureGates": {"TTLAfterFinished": true}}}`, "kubeAPIServer.featureGates", "has no feature gate TTLAfterFinished; remove it"},
		{"1.37.4", `{"kubelet": {"featureGates": {"SidecarContainers": true}}}`, "kubelet.featureGates", "1.36 was the last to have it"},
		{"1.34.3", `{"kubelet": {"featureGates": {"SidecarContainers": false}}}`, "kubelet.featureGates", "locked to true"},
		{"1.34.3", `{"kubeScheduler": {"featureGates": {"GenericWorkload": true}}}`, "kubeScheduler.featureGates", "it comes with 1.35"},
		{"1.37.4", `{"kubeProxy": {"featureGates": {"DRAConsumableCapacity": false, "DRAFractionalCapacityRange": true}}}`, "kubeProxy.featureGates", "needs DRAConsumableCapacity"},
		{"1.34.3", `{"kubeAPIServer": {"appendAdmissionPlugins": ["PodSecurty"]}}`, "kubeAPIServer.appendAdmissionPlugins", `did you mean "PodSecurity"`},
		{"1.35.0", `{"kubelet": {"extraArgs": {"pod-infra-container-image": "a"}}}`, "kubelet.extraArgs.pod-infra-container-image", "1.34 was the last to have it"},
		{"1.34.3", `{"kubelet": {"imageGCHighThresholdPercent": 70}}`, "kubelet.imageGCHighThresholdPercent", "more than imageGCLowThresholdPercent, which is 80"},
		{"1.34.3", `{"kubelet": {"extraArgs": {"image-gc-low-threshold": 90}}}`, "kubelet.extraArgs.image-gc-low-threshold", "less than imageGCHigh"},
		{"1.34.3", `{"kubelet": {"memorySwapBehavior": "UnlimitedSwap"}}`, "kubelet.memorySwapBehavior", "NoSwap or LimitedSwap"},
		{"1.34.3", `{"kubelet": {"cpuManagerPolicy": "static"}}`, "kubelet.cpuManagerPolicy", "needs some CPU to be reserved"},
		{"1.34.3", `{"kubelet": {"evictionSoft": {"memory.available": "1Gi"}}}`, "kubelet.evictionSoft", "needs a period"},
		{"1.34.3", `{"kubelet": {"evictionHard": {"memory.free": "1Gi"}}}`, "kubelet.evictionHard", "is not a signal"},
		{"1.34.3", `{"kubelet": {"kubeReserved": {"memory": "1GB"}}}`, "kubelet.kubeReserved", "with a quantity"},
		{"1.34.3", `{"kubelet": {"extraArgs": {"vmodule": "many"}}}`, "kubelet.extraArgs.vmodule", `"many" must be PATTERN=LEVEL`},
		{"1.34.3", `{"kubeAPIServer": {"runtimeConfig": {"api/all": "on"}}}`, "kubeAPIServer.runtimeConfig", "with =true or =false"},
		{"1.34.3", `{"kubelet": {"config": {"authentication": {"webhook": {"enabled": "true"}}}}}`, "kubelet.config.authentication", "webhook.enabled: must be true or false"},
		{"1.34.3", `{"kubelet": {"memoryThrottlingFactor": 1.5}}`, "kubelet.memoryThrottlingFactor", "at most 1"},
		{"1.37.3", `{"kubelet": {"memoryThrottlingFactor": 0.8, "featureGates": {"MemoryQoS": false}}}`, "kubelet.memoryThrottlingFactor", "needs the feature gate MemoryQoS"},
		{"1.37.3", `{"kubelet": {"cloudProvider": "aws"}}`, "kubelet.cloudProvider", "must be external"},
		{"1.37.3", `{"kubeControllerManager": {"cloudProvider": "gce"}}`, "kubeControllerManager.cloudProvider", "must be external"},
		{"1.37.3", `{"kubeControllerManager": {"cidrAllocatorType": "CloudAllocator"}}`, "kubeControllerManager.cidrAllocatorType", "RangeAllocator"},
		{"1.37.3", `{"kubeAPIServer": {"tlsCipherSuites": ["TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"]}}`, "kubeAPIServer.tlsCipherSuites", "HTTP/2 needs"},
		{"1.37.3", `{"kubeAPIServer": {"tlsCipherSuites": ["TLS_AES_256_GCM_SHA384"], "tlsMinVersion": "VersionTLS13"}}`, "", ""},
		{"1.37.3", `{"kubeAPIServer": {"oidcIssuerURL": "https://a.test/?b", "oidcClientID": "c"}}`, "kubeAPIServer.oidcIssuerURL", "no query"},
		{"1.37.3", `{"kubeProxy": {"proxyMode": "ipvs", "ipvsSyncPeriod": "1s", "ipvsMinSyncPeriod": "10s"}}`, "kubeProxy.ipvsMinSyncPeriod", "at most"},
		{"1.37.3", `{"kubelet": {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "0"}}}`, "kubelet.cpuManagerPolicy", "needs some CPU"},
		{"1.37.3", `{"kubelet": {"cpuManagerPolicy": "static", "config": {"reservedSystemCPUs": "0", "cpuManagerPolicyOptions": {"align-by-socket": "true"}}}}`, "kubelet.config.cpuManagerPolicyOptions", "AlphaOptions"},
		{"1.37.3", `{"kubelet": {"cpuManagerPolicy": "static", "config": {"reservedSystemCPUs": "0", "cpuManagerPolicyOptions": {"full-pcpus": "true"}}}}`, "kubelet.config.cpuManagerPolicyOptions", "is not an option"},
		{"1.37.3", `{"kubelet": {"config": {"topologyManagerPolicy": "restricted", "topologyManagerPolicyOptions": {"near": "true"}}}}`, "kubelet.config.topologyManagerPolicyOptions", "prefer-closest"},
		{"1.37.3", `{"kubelet": {"config": {"memoryManagerPolicy": "Static", "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}]}}}`, "kubelet.config.reservedMemory", "must be 100Mi"},
		{"1.37.3", `{"kubelet": {"kubeReserved": {"memory": "924Mi"}, "config": {"memoryManagerPolicy": "Static", "reservedMemory": [{"limits": {"memory": "1Gi"}}]}}}`, "", ""},
		{"1.37.3", `{"kubelet": {"allowedUnsafeSysctls": ["net.*", "kernel.msg*", "vm.max_map_count"]}}`, "kubelet.allowedUnsafeSysctls", "vm.max_map_count"},
		{"1.37.3", `{"kubelet": {"evictionHard": {"nodefs.available": "0"}}}`, "kubelet.evictionHard", "more than 0"},
		{"1.37.3", `{"kubelet": {"evictionSoftGracePeriod": {"nodefs.available": "-1s"}}}`, "kubelet.evictionSoftGracePeriod", "negative"},
		{"1.37.3", `{"kubelet": {"extraArgs": {"node-labels": "a=b,node-role.kubernetes.io/worker="}}}`, "kubelet.extraArgs.node-labels", "may not set"},
		{"1.37.3", `{"kubelet": {"config": {"registerWithTaints": [{"key": "a", "effect": "Never"}]}}}`, "kubelet.config.registerWithTaints", "is not NoSchedule"},
		{"1.37.3", `{"kubelet": {"config": {"preloadedImagesVerificationAllowlist": ["a"]}}}`, "kubelet.config.preloadedImagesVerificationAllowlist", "needs imagePull"},
		{"1.36.8", `{"kubelet": {"memoryThrottlingFactor": 0.8}}`, "", ""},
		{"1.99.0", `{"kubelet": {"featureGates": {"OfTheFuture": true}}}`, "", ""},
	} {
		cluster := &spec.Cluster{}
		if err := json.Unmarshal([]byte(c.spec), &cluster.Spec); err != nil {
			t.Fatal(err)
		}
		cluster.Spec.KubernetesVersion = c.version
		found := append(Refusals(cluster), KubeletRefusals(cluster, &spec.InstanceGroup{})...)
		if c.field == "" && len(found) == 0 {
			continue
		}
		if len(found) != 1 || found[0].Field != c.field || !strings.Contains(found[0].Reason, c.reason) {
			t.Errorf("%s at %s: got %+v, want %s: %s", c.spec, c.version, found, c.field, c.reason)
		}
	}
}

func TestAGateThatMayBeBackportedIsOnlyDoubted(t *testing.T) {
	for _, c := range []struct {
		version, gate string
		doubt         bool
	}{
		{"1.34.13", "GenericWorkload", true}, // It comes with 1.35.
		{"1.34.3", "GenericWorkload", false},
		{"1.37.4", "SidecarContainers", false}, // It has been removed.
		{"1.37.99", "SidecarContainers", false},
		{"1.37.4", "TTLAfterFinished", false},
		{"1.37.99", "FromTheNextMinorVersion", true},
		{"1.37.99", "MemoryQo", false},
	} {
		cluster := &spec.Cluster{Spec: spec.ClusterSpec{KubernetesVersion: c.version}}
		cluster.Spec.KubeScheduler = asRead(map[string]any{"featureGates": map[string]any{c.gate: true}})
		if found := Refusals(cluster); len(found) != 1 || found[0].Doubt != c.doubt {
			t.Errorf("%s at %s: got %+v", c.gate, c.version, found)
		}
	}
}
