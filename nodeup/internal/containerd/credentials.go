package containerd

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// credential is one entry of a Docker config.json.
type credential struct {
	Auth          string `json:"auth"`
	Username      string `json:"username"`
	Password      string `json:"password"`
	IdentityToken string `json:"identitytoken"`
}

// basic returns the credential as HTTP's basic scheme has it, or nothing.
func (c credential) basic() string {
	if c.Auth == "" && c.Username != "" {
		return base64.StdEncoding.EncodeToString([]byte(c.Username + ":" + c.Password))
	}
	return c.Auth
}

// credentialFor finds the entry for a repository, given as host/path, in a Docker config.json.
func credentialFor(dockerConfig []byte, repository string) (credential, error) {
	if dockerConfig == nil {
		return credential{}, nil
	}
	var config struct {
		Auths map[string]credential `json:"auths"`
	}
	if json.Unmarshal(dockerConfig, &config) != nil {
		// The decoder's own error may quote the secret.
		return credential{}, errors.New("secret dockerconfig is not a Docker config.json")
	}
	key, err := bestKey(slices.Sorted(maps.Keys(config.Auths)), repository)
	if err != nil {
		return credential{}, fmt.Errorf("secret dockerconfig: %w", err)
	} else if key == "" {
		return credential{}, nil
	}
	return config.Auths[key], nil
}

// bestKey chooses as the kubelet does: a key may hold a scheme, a path and stars in its host, and the most
// specific one wins. It returns nothing if none covers the repository.
func bestKey(keys []string, repository string) (best string, err error) {
	host, under := splitRegistry(repository)
	bestScore := -1
	for _, key := range keys {
		keyHost, keyPath := splitRegistry(key)
		matched, err := path.Match(strings.ReplaceAll(keyHost, ".", "/"), strings.ReplaceAll(host, ".", "/"))
		if err != nil {
			return "", fmt.Errorf("registry %q: %w", keyHost, err)
		}
		score := len(keyHost) + len(keyPath)
		if matched && strings.HasPrefix(under+"/", strings.TrimPrefix(keyPath+"/", "/")) && score > bestScore {
			best, bestScore = key, score
		}
	}
	return best, nil
}

func splitRegistry(name string) (host, under string) {
	name = strings.TrimPrefix(strings.TrimPrefix(name, "https://"), "http://")
	host, under, _ = strings.Cut(strings.TrimSuffix(name, "/"), "/")
	if first, rest, _ := strings.Cut(under, "/"); first == "v1" || first == "v2" {
		under = rest
	}
	if host == "index.docker.io" || host == "registry-1.docker.io" {
		host = "docker.io"
	}
	return host, under
}
