package redact

import (
	"encoding/json"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"

	"github.com/keelson/keelson/internal/host"
	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/wire"
	"github.com/keelson/keelson/nodeup/internal/record"
)

var sensitive = regexp.MustCompile(`(?i)` + secretName + `"?$`)

// New returns a redactor that knows the secrets of a machine's applied and last good revisions.
func New(h *host.Host, saved record.Record) *Redactor {
	r := new(Redactor)
	for _, path := range []string{record.KeyPath, wire.LocalSecretPath} {
		content, _ := os.ReadFile(h.Path(path)) // What is not there cannot leak.
		r.file(content)
	}
	if set := saved.Credentials; set != nil {
		for _, value := range set.Secrets {
			r.file(value)
		}
		for _, pair := range set.Pairs {
			r.file(pair)
		}
	}
	for _, config := range []*nodeconfig.Config{saved.Revision.Applied.Config, saved.Revision.LastGood.Config} {
		if config != nil {
			r.config(config)
		}
	}
	return r.seal()
}

func (r *Redactor) config(config *nodeconfig.Config) {
	for _, file := range config.Host.Files {
		r.file(file.Content)
	}
	if proxy := config.Host.Proxy; proxy != nil {
		if u, err := url.Parse(proxy.URL); err != nil {
			r.password(proxy.URL)
		} else if password, ok := u.User.Password(); ok {
			r.password(password)
			r.password(u.User.String())
		}
	}
	for path, raw := range config.Containerd.ConfigAdditions {
		if value := ""; sensitive.MatchString(path) && json.Unmarshal(raw, &value) == nil {
			r.password(value)
		}
	}
	for _, env := range environments(config) {
		for name, value := range env {
			if sensitive.MatchString(name) {
				r.password(value)
			}
		}
	}
}

func environments(config *nodeconfig.Config) []map[string]string {
	var all []map[string]string
	for _, hook := range config.Host.Hooks {
		if hook.Container != nil {
			all = append(all, hook.Container.Env)
		}
	}
	if control := config.Control; control != nil {
		for _, component := range []*nodeconfig.Component{&control.APIServer, control.ControllerManager, control.Scheduler} {
			if component != nil {
				all = append(all, component.Env)
			}
		}
	}
	for _, member := range config.Etcd {
		all = append(all, member.Env)
	}
	return all
}

// Record returns a record without its keys, secrets and file assets. Its JSON still has to pass through Text.
func Record(saved record.Record) record.Record {
	if saved.Credentials != nil {
		set := *saved.Credentials
		set.Pairs, set.Secrets = emptied(set.Pairs), emptied(set.Secrets)
		saved.Credentials = &set
	}
	for _, config := range []**nodeconfig.Config{&saved.Revision.Applied.Config, &saved.Revision.LastGood.Config} {
		if *config != nil {
			stripped := **config
			stripped.Host.Files = slices.Clone(stripped.Host.Files)
			for i := range stripped.Host.Files {
				stripped.Host.Files[i].Content = nil
			}
			*config = &stripped
		}
	}
	return saved
}

func emptied(values map[string][]byte) map[string][]byte {
	names := map[string][]byte{}
	for name := range maps.Keys(values) {
		names[name] = nil
	}
	return names
}
