package encryption

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// parse reads a config, and reports whether the API server would take it.
func parse(data []byte) (config, bool) {
	var c config
	if yaml.UnmarshalStrict(data, &c) != nil || len(c.Resources) == 0 {
		return c, false
	}
	for _, r := range c.Resources {
		if len(r.Resources) == 0 || len(r.Providers) == 0 {
			return c, false
		}
		if slices.ContainsFunc(r.Resources, badName) || slices.ContainsFunc(r.Providers, badProvider) {
			return c, false
		}
	}
	return c, true
}

func badName(name string) bool {
	resource, group, _ := strings.Cut(name, ".")
	return name != strings.ToLower(name) || name == "*" || (group == "*" && resource != "*") ||
		group == "extensions" || group == "events.k8s.io" ||
		slices.Contains([]string{"apiserveripinfo", "serviceipallocations", "servicenodeportallocations"}, name)
}

func badProvider(p provider) bool {
	if len(p) != 1 {
		return true
	}
	switch {
	case p["identity"] != nil:
		return string(p["identity"]) != "{}"
	case p["kms"] != nil:
		var kms struct{ Name, Endpoint string }
		return json.Unmarshal(p["kms"], &kms) != nil || kms.Name == "" || !strings.HasPrefix(kms.Endpoint, "unix://")
	case p["secretbox"] != nil:
		return badKeys(p["secretbox"], 32)
	case p["aesgcm"] != nil:
		return badKeys(p["aesgcm"], 16, 24, 32)
	default:
		return badKeys(p["aescbc"], 16, 24, 32)
	}
}

func badKeys(data json.RawMessage, sizes ...int) bool {
	var p struct {
		Keys []struct {
			Name   string `json:"name"`
			Secret string `json:"secret"`
		} `json:"keys"`
	}
	if yaml.UnmarshalStrict(data, &p) != nil || len(p.Keys) == 0 {
		return true
	}
	for _, key := range p.Keys {
		secret, err := base64.StdEncoding.DecodeString(key.Secret)
		if err != nil || key.Name == "" || !slices.Contains(sizes, len(secret)) {
			return true
		}
	}
	return false
}
