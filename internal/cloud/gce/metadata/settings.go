package metadata

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
)

// serverAddress is that of the metadata server, which is also the machines' resolver and time server.
const serverAddress = "169.254.169.254"

// Settings are what the boot file says about GCE.
type Settings struct {
	Project string
	// Endpoint, if set, is the URL of a server that stands in for all of Google's APIs,
	// and Server that of one for the metadata server.
	Endpoint, Server string
}

// ParseSettings reads a boot file's settings.
func ParseSettings(m map[string]string) Settings {
	return Settings{Project: m["project"], Endpoint: m["endpoint"], Server: m["metadata"]}
}

// Map returns the settings as a boot file holds them.
func (s Settings) Map() map[string]string {
	m := map[string]string{"project": s.Project}
	if s.Endpoint != "" {
		m["endpoint"], m["metadata"] = s.Endpoint, s.ServerURL()
	}
	return m
}

// ServerURL is where the metadata server is. With a stand-in for the APIs it is never Google's.
func (s Settings) ServerURL() string { return cmp.Or(s.Server, s.Endpoint, "http://"+serverAddress) }

// Fetch returns the body of a shell function that saves the URL "$1" of a bucket as the file "$2".
// The token goes to curl through a pipe, so that no process list shows it.
func (s Settings) Fetch() string {
	const curl = "curl --fail --silent --show-error --connect-timeout 5"
	url := strings.ReplaceAll(s.ServerURL(), "'", `'\''`) + "/computeMetadata/v1/" + tokenPath
	return `token=$(` + curl + ` --max-time 10 --noproxy '*' --header 'Metadata-Flavor: Google' '` + url + `') || return 1
token=${token#*\"access_token\"*\"}
printf 'Authorization: Bearer %s\n' "${token%%\"*}" | ` + curl + ` --speed-time 30 --header @- --output "$2" "$1"`
}

// Audience returns the audience of an identity token that answers a challenge.
func Audience(challenge string) string {
	return fmt.Sprintf("keelson:%x", sha256.Sum256([]byte(challenge)))
}
