package cluster

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/blang/semver/v4"

	"github.com/keelson/keelson/controlplane/internal/document"
)

// DefaultVersion is the Kubernetes release of the channel stable.
const DefaultVersion = "1.34.3"

const oldestMinor = 32

// releases lists, by channel, the release that is recommended for each minor version, oldest first.
// The last is the one for new clusters.
var releases = map[string][]string{
	"stable": {"1.32.3", "1.33.4", DefaultVersion},
	"alpha":  {"1.32.3", "1.33.4", DefaultVersion, "1.35.0", "1.36.3"},
	"none":   nil,
}

func newest(channel string) string {
	if list := releases[channel]; len(list) > 0 {
		return list[len(list)-1]
	}
	return DefaultVersion
}

// ParseVersion reads a kubernetesVersion: a release, or the URL of a release's directory.
func ParseVersion(text string) (version semver.Version, url string, err error) {
	release := text
	if strings.HasPrefix(text, "https://") || strings.HasPrefix(text, "http://") {
		url = strings.TrimRight(text, "/")
		release = path.Base(url)
	}
	version, err = semver.Parse(strings.TrimPrefix(release, "v"))
	switch {
	case err != nil:
		err = fmt.Errorf("%q is not a full release such as %s, or a URL that ends in one", text, DefaultVersion)
	case version.Major != 1 || version.Minor < oldestMinor:
		err = fmt.Errorf("%s is not supported; Keelson runs Kubernetes 1.%d and later", release, oldestMinor)
	}
	return version, url, err
}

// VersionOf returns the Kubernetes release of a Cluster document, or the default if it names no valid one.
func VersionOf(d *document.Document) string {
	version, _, err := ParseVersion(d.Text("spec", "kubernetesVersion"))
	if err != nil {
		return newest(d.Text("spec", "channel"))
	}
	return version.String()
}

// Recommended returns the release that a channel recommends after current, at most one minor version on.
// If there is none, it returns current.
func Recommended(channel, current string) (string, error) {
	list, ok := releases[cmp.Or(channel, "stable")]
	if !ok {
		return "", fmt.Errorf("the channel %q is not one of stable, alpha and none", channel)
	}
	from, _, err := ParseVersion(current)
	for _, release := range list {
		if v := semver.MustParse(release); v.GT(from) && v.Minor <= from.Minor+1 {
			current = release
		}
	}
	return current, err
}
