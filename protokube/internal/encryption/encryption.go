// Package encryption merges the API server's encryption configs, so that every key that the cluster has
// had, or is about to have, can read.
package encryption

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// config is an EncryptionConfiguration.
type config struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Resources  []rule `json:"resources"`
}

type rule struct {
	Resources []string   `json:"resources"`
	Providers []provider `json:"providers"`
}

// provider has one entry, whose key is its kind.
type provider map[string]json.RawMessage

// Merge returns a config that writes as writer does, and also reads what any of the readers has written.
//
// A reader that the API server would refuse is left out, since it has written nothing and would stop
// every API server. A writer like that is returned as it is, so that the API server names its fault.
func Merge(writer []byte, readers [][]byte) ([]byte, error) {
	first, ok := parse(writer)
	configs := []config{first}
	for _, data := range readers {
		if c, ok := parse(data); ok {
			configs = append(configs, c)
		}
	}
	if !ok || len(configs) == 1 {
		return writer, nil
	}
	merged := config{APIVersion: first.APIVersion, Kind: first.Kind}
	for _, name := range names(configs) {
		var providers []provider
		for _, c := range configs {
			for _, p := range c.providersOf(name) {
				if !slices.ContainsFunc(providers, p.same) {
					providers = append(providers, p)
				}
			}
		}
		merged.Resources = append(merged.Resources, rule{[]string{name}, providers})
	}
	return yaml.Marshal(merged)
}

// names returns every resource and wildcard, the narrowest first: the API server refuses one that an earlier one covers.
func names(configs []config) []string {
	all := map[string]bool{}
	for _, c := range configs {
		for _, r := range c.Resources {
			for _, name := range r.Resources {
				all[name] = true
			}
		}
	}
	return slices.SortedFunc(maps.Keys(all), func(a, b string) int {
		return cmp.Or(cmp.Compare(strings.Count(a, "*"), strings.Count(b, "*")), cmp.Compare(a, b))
	})
}

// providersOf returns what a config has for a resource: by its name, else by its group, else for all, else plain text.
func (c config) providersOf(name string) []provider {
	_, group, _ := strings.Cut(name, ".")
	for _, match := range []string{name, "*." + group, "*.*"} {
		var providers []provider
		for _, r := range c.Resources {
			if slices.Contains(r.Resources, match) {
				providers = append(providers, r.Providers...)
			}
		}
		if providers != nil {
			return providers
		}
	}
	return []provider{{"identity": json.RawMessage("{}")}}
}

func (p provider) same(other provider) bool {
	return maps.EqualFunc(p, other, func(a, b json.RawMessage) bool { return string(a) == string(b) })
}
