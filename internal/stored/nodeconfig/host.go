package nodeconfig

import (
	"io/fs"
	"regexp"
	"slices"
)

// Host holds the settings of the operating system, merged from the cluster and the group and filtered by role.
type Host struct {
	Files    []File            `json:"files,omitempty"`
	Hooks    []Hook            `json:"hooks,omitempty"`
	Sysctls  map[string]string `json:"sysctls,omitempty"`
	Modules  []string          `json:"modules,omitempty"`
	Packages []string          `json:"packages,omitempty"`
	Mounts   []Mount           `json:"mounts,omitempty"`
	Proxy    *Proxy            `json:"proxy,omitempty"`
	// AptSources serve those of Packages that the distribution lacks.
	AptSources []AptSource `json:"aptSources,omitempty"`
	// TimeSync is nil if the clock is left to the image.
	TimeSync *TimeSync `json:"timeSync,omitempty"`
	// UpdatePolicy is empty if the upgrading of packages is left to the image.
	UpdatePolicy UpdatePolicy `json:"updatePolicy,omitempty"`
	// HeldPrefixes start the names of the packages that unattended-upgrades must leave as they are.
	HeldPrefixes []string `json:"heldPrefixes,omitempty"`
}

// AptSource is a flat repository of Debian packages.
type AptSource struct {
	Name string `json:"name"`
	// URL is the directory that has a repository for each architecture.
	URL string `json:"url"`
	// KeyURL serves, in ASCII armour, the key that signs them.
	KeyURL string `json:"keyURL"`
}

// UpdatePolicy says who upgrades a machine's packages.
type UpdatePolicy string

// The policies.
const (
	AutomaticUpdates UpdatePolicy = "automatic" // the system itself
	ExternalUpdates  UpdatePolicy = "external"  // nothing on the machine
)

// File is a file asset. Its content may be secret: never show it in a plan, a log or a dump.
type File struct {
	Path    string      `json:"path"`
	Mode    fs.FileMode `json:"mode"`
	Content []byte      `json:"content"`
}

// Hook is a systemd unit of the user's.
type Hook struct {
	Unit     string   `json:"unit"` // with its suffix
	Disabled bool     `json:"disabled,omitempty"`
	Requires []string `json:"requires,omitempty"`
	Before   []string `json:"before,omitempty"`
	// Manifest is the body of the Service section, or the whole unit if Raw is set.
	Manifest  string     `json:"manifest,omitempty"`
	Raw       bool       `json:"raw,omitempty"`
	Container *Container `json:"container,omitempty"`
}

// Container is a hook that runs once, privileged, with the host's network and the host's root at /rootfs.
type Container struct {
	Image   string            `json:"image"`
	Command []string          `json:"command,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
}

// Mount is a device that is formatted if blank, and mounted.
type Mount struct {
	Device        string   `json:"device"`
	Path          string   `json:"path"`
	Filesystem    string   `json:"filesystem"`
	MountOptions  []string `json:"mountOptions,omitempty"`
	FormatOptions []string `json:"formatOptions,omitempty"`
}

// Proxy is the way out for HTTP and HTTPS. Its URL may hold a password.
type Proxy struct {
	URL     string   `json:"url"`
	NoProxy []string `json:"noProxy,omitempty"`
}

// TimeSync keeps the clock in step with these servers, or with the distribution's if there are none.
type TimeSync struct {
	Servers []string `json:"servers,omitempty"`
}

// HasHook reports whether a hook has the name of a unit, which nodeup then leaves to that hook.
func (h Host) HasHook(unit string) bool {
	return slices.ContainsFunc(h.Hooks, func(hook Hook) bool { return hook.Unit == unit })
}

// FilesNamedIn returns the file assets whose paths stand in a service's settings. The service reads
// them when it starts, so a change to one restarts it; a change to any other file restarts nothing.
func (h Host) FilesNamedIn(settings string) []File {
	var named []File
	for _, file := range h.Files {
		if regexp.MustCompile(`(^|[^\w./])` + regexp.QuoteMeta(file.Path) + `($|[^\w./-])`).MatchString(settings) {
			named = append(named, file)
		}
	}
	return named
}
