package etcd

import (
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// reserved matches the variables that could move a member's data or make it found a cluster.
var reserved = regexp.MustCompile(`^ETCD_(FORCE_NEW_CLUSTER|CONFIG_FILE|WAL_DIR|DISCOVERY.*|INITIAL_CLUSTER.*|MAX_LEARNERS)$`)

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// environment returns etcd's settings, and the names of those of the user's that cannot be honoured.
// With these alone, an etcd that finds no log exits.
func (m *member) environment(want nodeconfig.EtcdMember, disk record) (env map[string]string, refused []string) {
	clientPort, peerPort := nodeconfig.EtcdPorts(m.cluster)
	address, names := m.manager.opts.Self.Address, m.naming()
	url := func(host string, port int) string { return "https://" + net.JoinHostPort(host, strconv.Itoa(port)) }
	listen := url(address, clientPort)
	if !net.ParseIP(address).IsLoopback() {
		listen += "," + url("127.0.0.1", clientPort)
	}
	own := map[string]string{
		"ETCD_NAME":                        names.etcdName(want.Name, disk.Generation),
		"ETCD_DATA_DIR":                    dataDir(m.memberDir(disk)),
		"ETCD_INITIAL_CLUSTER_STATE":       "existing",
		"ETCD_INITIAL_ADVERTISE_PEER_URLS": names.peerURL(want.Name, disk.Generation),
		"ETCD_LISTEN_PEER_URLS":            url(address, peerPort),
		"ETCD_ADVERTISE_CLIENT_URLS":       url(address, clientPort),
		"ETCD_LISTEN_CLIENT_URLS":          listen,
		"ETCD_CERT_FILE":                   filepath.Join(m.dir, serverFile),
		"ETCD_KEY_FILE":                    filepath.Join(m.dir, serverFile),
		"ETCD_TRUSTED_CA_FILE":             filepath.Join(m.dir, clientCAFile),
		"ETCD_CLIENT_CERT_AUTH":            "true",
		"ETCD_PEER_CERT_FILE":              filepath.Join(m.dir, peerFile),
		"ETCD_PEER_KEY_FILE":               filepath.Join(m.dir, peerFile),
		"ETCD_PEER_TRUSTED_CA_FILE":        filepath.Join(m.dir, peerCAFile),
		"ETCD_PEER_CLIENT_CERT_AUTH":       "true",
		// The gateway would call etcd with the serving certificate, which is not a client's.
		"ETCD_ENABLE_GRPC_GATEWAY": "false",
	}
	if names.inherited(disk.Generation) { // etcd-manager calls each member at the URL that it advertises.
		own["ETCD_ADVERTISE_CLIENT_URLS"] = url(names.peerName(want.Name, disk.Generation), clientPort)
	}
	env = map[string]string{"ETCD_WATCH_PROGRESS_NOTIFY_INTERVAL": "5s"}
	for _, name := range slices.Sorted(maps.Keys(want.Env)) {
		if value, taken := own[name]; taken && value != want.Env[name] || !taken && reserved.MatchString(name) || !variableName.MatchString(name) {
			refused = append(refused, name)
		} else {
			env[name] = want.Env[name]
		}
	}
	maps.Copy(env, own)
	return env, refused
}

// bootstrapEnvironment is what a member needs for its first start. Without a token it joins.
func bootstrapEnvironment(names naming, fresh record, token string) []byte {
	env := map[string]string{"ETCD_INITIAL_CLUSTER": names.initialCluster(fresh.Peers, fresh.Generation)}
	if token != "" {
		env["ETCD_INITIAL_CLUSTER_STATE"], env["ETCD_INITIAL_CLUSTER_TOKEN"] = "new", token
	}
	return environmentFile(env)
}

var quoter = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")

// environmentFile encodes variables for systemd, which reads double quotes as a shell does.
func environmentFile(env map[string]string) []byte {
	var out []byte
	for _, name := range slices.Sorted(maps.Keys(env)) {
		out = fmt.Appendf(out, "%s=\"%s\"\n", name, quoter.Replace(env[name]))
	}
	return out
}

// writeNames gives each peer's stable name the address of the machine that holds its volume.
// The files are all that etcd sees of /etc, so no DNS server is asked, and the machine's own hosts file is not touched.
func (m *member) writeNames(volumes []cloud.Volume, generation int) error {
	hosts := []byte("127.0.0.1 localhost\n")
	for _, v := range volumes {
		if v.Etcd == m.cluster && v.HolderAddress != "" {
			hosts = fmt.Appendf(hosts, "%s %s\n", v.HolderAddress, m.naming().peerName(v.Member, generation))
		}
	}
	if err := writeIfChanged(m.host, filepath.Join(m.etc(), "nsswitch.conf"), []byte("hosts: files\n")); err != nil {
		return err
	}
	return writeIfChanged(m.host, filepath.Join(m.etc(), "hosts"), hosts)
}

func (m *member) etc() string { return filepath.Join(m.dir, "etc") }
