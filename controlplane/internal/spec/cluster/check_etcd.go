package cluster

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/blang/semver/v4"

	"github.com/keelson/keelson/pkg/spec"
)

// checkEtcd also takes out of the view what it reports as unsupported.
func (c *checker) checkEtcd() {
	s := &c.Cluster.Spec
	groups := map[string]*spec.InstanceGroup{}
	for _, g := range c.Groups {
		groups[g.Metadata.Name] = g
	}
	names := map[string]bool{}
	var kept []spec.EtcdCluster
	for i, etcd := range s.EtcdClusters {
		p := c.spec.at("etcdClusters").index(i)
		twice := names[etcd.Name]
		if p.at("name").unique(names, etcd.Name); twice {
			continue
		}
		if etcd.Name != "main" && etcd.Name != "events" {
			p.at("name").unsupportedf("the etcd cluster %q; remove it, as Keelson runs main and events", etcd.Name)
			continue
		}
		c.checkMembers(p, etcd, groups)
		checkEtcdSettings(p, &etcd)
		kept = append(kept, etcd)
	}
	if !names["main"] {
		c.spec.at("etcdClusters").errorf("needs an etcd cluster named main")
	}
	s.EtcdClusters = kept
}

func (c *checker) checkMembers(p place, etcd spec.EtcdCluster, groups map[string]*spec.InstanceGroup) {
	p = p.at("etcdMembers")
	switch n := len(etcd.Members); {
	case n == 0:
		c.unfinished(Partial, p, "etcd %s has no members, and each needs a control-plane group", etcd.Name)
	case n%2 == 0:
		p.errorf("etcd %s has an even number of members, %d; use 1, 3 or 5", etcd.Name, n)
	case n > 5:
		p.errorf("etcd %s has %d members; use 1, 3 or 5", etcd.Name, n)
	}
	names, used := map[string]bool{}, map[string]bool{}
	for i, member := range etcd.Members {
		p.index(i).at("name").dnsName(member.Name, 63)
		p.index(i).at("name").unique(names, member.Name)
		at := p.index(i).at("instanceGroup")
		at.unique(used, member.InstanceGroup)
		switch g := groups[member.InstanceGroup]; {
		case g == nil:
			c.unfinished(Partial, at, "there is no group %q", member.InstanceGroup)
		case g.Spec.Role != spec.RoleControlPlane:
			at.errorf("the group %q has the role %s, not ControlPlane", member.InstanceGroup, g.Spec.Role)
		case *g.Spec.MaxSize > 1:
			c.sources[g].at("maxSize").errorf("must be 1 for a group with an etcd member; add groups to grow the control plane")
		}
	}
	for _, g := range c.Groups {
		if g.Spec.Role == spec.RoleControlPlane && !used[g.Metadata.Name] {
			c.unfinished(Edited, c.sources[g].at("role"), "the control-plane group %s has no member of etcd %s", g.Metadata.Name, etcd.Name)
		}
	}
}

// managedEnv matches the variables that decide a member's identity, data and safety.
var managedEnv = regexp.MustCompile(`^ETCD_(NAME|DATA_DIR|WAL_DIR|FORCE_NEW_CLUSTER|CONFIG_FILE|INITIAL_(CLUSTER|ADVERTISE).*|` +
	`(LISTEN|ADVERTISE)_(CLIENT|PEER)_URLS|(PEER_)?(CERT_FILE|KEY_FILE|TRUSTED_CA_FILE|CLIENT_CERT_AUTH))$`)

// OldestEtcd is for a cluster that was adopted on 3.5. Earlier releases can have removed members come back in an upgrade to 3.6.
const OldestEtcd = "3.5.26"

func checkEtcdSettings(p place, etcd *spec.EtcdCluster) {
	if etcd.Version != "" {
		if v, err := semver.Parse(strings.TrimPrefix(etcd.Version, "v")); err != nil {
			p.at("version").errorf("%q is not a full release such as 3.6.5", etcd.Version)
		} else if v.LT(semver.MustParse(OldestEtcd)) {
			p.at("version").unsupportedf("etcd before 3.6; delete this line to get the release that Keelson pins, or run `keelson edit cluster --unset '%s'`", p.at("version").path)
			etcd.Version = ""
		} else if v.Minor < 6 {
			p.at("version").warnf("only a cluster that was adopted on etcd 3.5 may have it; set a release of 3.6 here, and roll")
		}
	}
	if etcd.Image != "" && etcd.Version == "" {
		p.at("image").errorf("needs version, to say which release of etcd the image has")
	}
	var kept []spec.EnvVar
	for i, v := range etcd.Manager.Env {
		at := p.at("manager.env").index(i).at("name")
		at.matches(variableName, v.Name, "a variable's name")
		switch {
		case v.Name == "ETCD_MANAGER_HOURLY_BACKUPS_RETENTION":
			etcd.Manager.BackupRetentionHours = p.at("manager.env").index(i).at("value").retention(v.Value, time.Hour)
		case v.Name == "ETCD_MANAGER_DAILY_BACKUPS_RETENTION":
			etcd.Manager.BackupRetentionDays = p.at("manager.env").index(i).at("value").retention(v.Value, day)
		case strings.HasPrefix(v.Name, "ETCD_MANAGER_"):
			at.unsupportedf("etcd-manager's own settings; see backupInterval and backupRetentionDays")
		case managedEnv.MatchString(v.Name):
			at.errorf("%s is set by protokube", v.Name)
		default:
			kept = append(kept, v)
		}
	}
	etcd.Manager.Env = kept
	for i, url := range etcd.Manager.ListenMetricsURLs {
		p.at("manager.listenMetricsURLs").index(i).url(url, "http", "https")
	}
	for i, url := range etcd.Manager.ListenClientHTTPURLs {
		p.at("manager.listenClientHTTPURLs").index(i).url(url, "http", "https")
	}
}

const day = 24 * time.Hour

// retention reads a time as etcd-manager writes it, which has days and years too, and rounds it up to whole units.
func (p place) retention(text string, unit time.Duration) int {
	length, err := time.ParseDuration(text)
	for suffix, each := range map[string]time.Duration{"d": day, "y": 365 * day} {
		if digits, ok := strings.CutSuffix(text, suffix); ok {
			var n uint64
			if n, err = strconv.ParseUint(digits, 10, 16); n <= uint64(100*365*day/each) {
				length = time.Duration(n) * each
			}
		}
	}
	if err != nil || length <= 0 {
		p.errorf("must be a time such as 36h, 7d or 1y, not %.80q", text)
		return 0
	}
	return int((length-1)/unit) + 1
}
