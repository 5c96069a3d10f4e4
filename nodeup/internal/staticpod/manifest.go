package staticpod

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/layout"
	"github.com/keelson/keelson/nodeup/internal/overlay"
)

// manifest and its parts are the few fields of a Pod that are used. Kubernetes' own types would add
// megabytes to nodeup; a test decodes each manifest into them, strictly.
type manifest struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Metadata   metadata `json:"metadata"`
	Spec       podSpec  `json:"spec"`
}

type metadata struct {
	Name        string            `json:"name"`
	Namespace   string            `json:"namespace"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type podSpec struct {
	HostNetwork       bool        `json:"hostNetwork"`
	Priority          int         `json:"priority"`
	PriorityClassName string      `json:"priorityClassName"`
	GraceSeconds      int         `json:"terminationGracePeriodSeconds,omitempty"`
	SecurityContext   security    `json:"securityContext"`
	Containers        []container `json:"containers"`
	Volumes           []volume    `json:"volumes"`
}

type security struct {
	RunAsUser      *int `json:"runAsUser,omitempty"`
	RunAsGroup     int  `json:"runAsGroup,omitempty"`
	SeccompProfile struct {
		Type string `json:"type"`
	} `json:"seccompProfile"`
}

type container struct {
	Name            string     `json:"name"`
	Image           string     `json:"image"`
	ImagePullPolicy string     `json:"imagePullPolicy"`
	Command         []string   `json:"command"`
	Env             []variable `json:"env,omitempty"`
	Resources       resources  `json:"resources"`
	VolumeMounts    []mount    `json:"volumeMounts"`
	StartupProbe    *probe     `json:"startupProbe"`
	LivenessProbe   *probe     `json:"livenessProbe"`
	ReadinessProbe  *probe     `json:"readinessProbe,omitempty"`
}

type variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type resources struct {
	Requests map[string]string `json:"requests,omitempty"`
	Limits   map[string]string `json:"limits,omitempty"`
}

type probe struct {
	HTTPGet          *target `json:"httpGet,omitempty"`
	TCPSocket        *target `json:"tcpSocket,omitempty"`
	PeriodSeconds    int     `json:"periodSeconds"`
	TimeoutSeconds   int     `json:"timeoutSeconds"`
	FailureThreshold int     `json:"failureThreshold"`
}

type target struct {
	Scheme string `json:"scheme,omitempty"`
	Host   string `json:"host"`
	Port   int    `json:"port"`
	Path   string `json:"path,omitempty"`
}

// nodeCritical is the value of the class system-node-critical, which a static pod gets from no admission.
const nodeCritical = 2000001000

// literal keeps the kubelet from expanding $(NAME).
var literal = strings.NewReplacer("$", "$$")

func (p *Pod) newManifest(args []string, env map[string]string, component nodeconfig.Component) manifest {
	name := p.podName
	c := container{
		Name: name, Image: p.Image, ImagePullPolicy: "IfNotPresent", Command: []string{string(p.Name)},
		Resources: resources{Requests: component.Requests, Limits: component.Limits},
	}
	for _, arg := range args {
		c.Command = append(c.Command, literal.Replace(arg))
	}
	for _, key := range slices.Sorted(maps.Keys(env)) {
		c.Env = append(c.Env, variable{key, literal.Replace(env[key])})
	}
	live := "/healthz"
	if p.Name == layout.APIServer {
		live = "/livez?exclude=etcd" // Restarting it would not bring etcd back.
		c.ReadinessProbe = p.probe("/readyz", 1, 3)
	}
	// A pod turns ready only at a probe, so the first ones come each second.
	c.StartupProbe, c.LivenessProbe = p.probe(live, 1, 300), p.probe(live, 10, 8)
	spec := podSpec{HostNetwork: true, Priority: nodeCritical, PriorityClassName: "system-node-critical"}
	spec.SecurityContext.SeccompProfile.Type = "RuntimeDefault"
	spec.Volumes, c.VolumeMounts = volumesFor(p.flags)
	if p.followsHosts {
		spec.Volumes = append(spec.Volumes, volume{"hosts", hostPath{hostsCopy, "File"}})
		c.VolumeMounts = append(c.VolumeMounts, mount{"hosts", hostsPath, true})
	}
	spec.Containers = []container{c}
	labels := map[string]string{"k8s-app": name, "component": name, "tier": "control-plane"}
	if p.Name == layout.APIServer {
		spec.SecurityContext.RunAsUser, spec.SecurityContext.RunAsGroup = new(0), serverGroup
		spec.GraceSeconds = int(p.grace().Seconds())
	}
	if p.restores != "" {
		labels[restoresLabel] = p.restores
	}
	return manifest{APIVersion: "v1", Kind: "Pod", Metadata: metadata{Name: name, Namespace: "kube-system", Labels: labels, Annotations: component.Annotations}, Spec: spec}
}

// grace is how long the pod is given to stop. A stream, such as that of a followed log, keeps an API server for all of that time.
func (p *Pod) grace() time.Duration {
	delay, _ := time.ParseDuration(overlay.Value(p.flags, "shutdown-delay-duration", "")) // The server names a bad value.
	return max(delay, 0) + 10*time.Second
}

func (p *Pod) probe(path string, period, failures int) *probe {
	out := &probe{PeriodSeconds: period, TimeoutSeconds: 15, FailureThreshold: failures}
	if admitsAnonymous(p.flags) {
		out.HTTPGet = &target{Scheme: "HTTPS", Host: p.address(), Port: p.port, Path: path}
	} else {
		out.TCPSocket = &target{Host: p.address(), Port: p.port}
	}
	return out
}

// address is where the pod answers from this machine.
func (p *Pod) address() string {
	if bound, err := netip.ParseAddr(overlay.Value(p.flags, "bind-address", "")); err == nil && !bound.IsUnspecified() {
		return bound.String()
	}
	return "127.0.0.1"
}
