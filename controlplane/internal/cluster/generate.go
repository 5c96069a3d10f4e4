package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson/keelson/controlplane/internal/document"
	"github.com/keelson/keelson/pkg/spec"
)

// Request holds the flags of `create cluster`.
type Request struct {
	Name, Cloud, KubernetesVersion, Channel string
	Zones                                   []string
	ControlPlane, Nodes                     Machines
	ControlPlaneZones                       []string
	Image, BastionImage                     string
	Bastion                                 bool
	AssociatePublicIP                       *bool

	Networking, Topology, NetworkID       string
	NetworkCIDRs, Subnets, UtilitySubnets []string
	DisableSubnetTags, LocalEgress        bool

	DNS, DNSZone                                   string
	APIPublicName, APIBalancerType, APICertificate string
	AdminAccess, SSHAccess                         []string
	SSHPublicKey                                   string

	Project, GCEServiceAccount, DiscoveryStore, Authorization string
	CloudLabels                                               map[string]string
	FeatureGates                                              []string
	DeletionProtection                                        bool

	EtcdClusters    []string
	EtcdStorageType string
	EncryptEtcd     *bool

	Set, Unset []string
}

// Machines holds the flags that a role's groups have.
type Machines struct {
	Count                      *int
	Sizes, SecurityGroups      []string
	Image, VolumeType, Tenancy string
	VolumeSize                 int
}

// generated is the file name of documents that no file holds.
const generated = "(generated)"

// generator builds the typed form of a new spec.
type generator struct {
	Request
	convention
	spec   spec.ClusterSpec
	groups []spec.InstanceGroup
}

// Generate returns the documents of a new cluster. They are not checked.
func Generate(r Request) ([]*document.Document, error) {
	g := &generator{Request: r}
	for _, step := range []func() error{g.chooseCloud, g.basics, g.podNetwork, g.subnets, g.controlPlane, g.workers} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	d, err := document.From(generated, spec.Cluster{
		APIVersion: spec.APIVersion, Kind: spec.KindCluster, Metadata: spec.Metadata{Name: r.Name}, Spec: g.spec,
	})
	if err != nil {
		return nil, err
	}
	if err := Edit(d, VersionOf(d), r.Set, r.Unset); err != nil {
		return nil, err
	}
	docs := []*document.Document{d}
	for _, group := range g.groups {
		if d, err = document.From(generated, group); err != nil {
			return nil, err
		}
		docs = append(docs, d)
	}
	if r.SSHPublicKey != "" {
		d, err = NewSSHCredential(r.Name, "admin", r.SSHPublicKey)
		docs = append(docs, d)
	}
	return docs, err
}

// NewSSHCredential returns the document for a public key.
func NewSSHCredential(cluster, name, key string) (*document.Document, error) {
	return document.From(generated, spec.SSHCredential{
		APIVersion: spec.APIVersion, Kind: spec.KindSSHCredential,
		Metadata: spec.Metadata{Name: name, Labels: map[string]string{spec.ClusterLabel: cluster}},
		Spec:     spec.SSHCredentialSpec{PublicKey: strings.TrimSpace(strings.TrimPrefix(key, "\ufeff"))},
	})
}

func (g *generator) chooseCloud() error {
	for _, name := range Clouds() {
		if len(g.Zones) > 0 && regexp.MustCompile(conventions[name].zonePattern).MatchString(g.Zones[0]) {
			fill(&g.Cloud, name)
		}
	}
	var known bool
	switch g.convention, known = conventions[g.Cloud]; {
	case g.Cloud == "":
		return fmt.Errorf("pass --cloud: one of %s", strings.Join(Clouds(), ", "))
	case !known:
		return unsupportedCloud(g.Cloud)
	case len(g.Zones) == 0 && g.zones == nil:
		return fmt.Errorf("--cloud %s needs --zones", g.Cloud)
	case len(g.Zones) == 0:
		g.Zones = g.zones
	}
	for i, zone := range slices.Concat(g.Zones, g.ControlPlaneZones) {
		if i < len(g.Zones) && slices.Index(g.Zones, zone) != i {
			return fmt.Errorf("--zones has %s twice", zone)
		}
		if zone == "" {
			return errors.New("a zone's name is empty")
		}
	}
	return nil
}

func (g *generator) basics() error {
	fill(&g.Channel, "stable")
	g.spec = spec.ClusterSpec{
		CloudProvider: g.Cloud, Channel: g.Channel, KubernetesVersion: cmp.Or(g.KubernetesVersion, newest(g.Channel)),
		DeletionProtection: g.DeletionProtection, Local: spec.Local{Egress: g.LocalEgress},
		Project: g.Project, CloudConfig: spec.CloudConfig{GCEServiceAccount: g.GCEServiceAccount}, CloudLabels: g.CloudLabels,
		NetworkID: g.NetworkID, DisableSubnetTags: g.DisableSubnetTags, NonMasqueradeCIDR: "100.64.0.0/10",
		MasterPublicName: g.APIPublicName, DNSZone: g.DNSZone,
	}
	s := &g.spec
	if !g.simulated {
		fill(&g.APIBalancerType, spec.LoadBalancerPublic)
		if g.DNSZone != "" {
			fill(&g.DNS, spec.DNSPublic)
		}
		fill(&g.DNS, spec.DNSNone)
		if g.AdminAccess == nil {
			g.AdminAccess = []string{"0.0.0.0/0", "::/0"}
		}
		s.IAM.AllowContainerRegistry = true
	}
	if s.KubernetesAPIAccess, s.SSHAccess = g.AdminAccess, g.SSHAccess; g.SSHAccess == nil {
		s.SSHAccess = g.AdminAccess
	}
	s.API.LoadBalancer = spec.LoadBalancer{Type: title(g.APIBalancerType), SSLCertificate: g.APICertificate}
	s.Topology.DNS.Type = title(g.DNS)
	if g.DiscoveryStore != "" {
		s.ServiceAccountIssuerDiscovery = &spec.IssuerDiscovery{
			DiscoveryStore: strings.TrimRight(g.DiscoveryStore, "/") + "/" + g.Name, EnableAWSOIDCProvider: true,
		}
		s.IAM.UseServiceAccountExternalPermissions = true
	}
	if len(g.FeatureGates) > 0 {
		gates := map[string]any{}
		for _, gate := range g.FeatureGates {
			name, value, _ := strings.Cut(strings.TrimLeft(gate, "+-"), "=")
			gates[name] = cmp.Or(value, fmt.Sprint(!strings.HasPrefix(gate, "-")))
		}
		all := spec.Settings{"featureGates": gates}
		s.KubeAPIServer, s.KubeControllerManager, s.KubeScheduler, s.KubeProxy, s.Kubelet = all, all, all, all, all
	}
	switch strings.ToLower(g.Authorization) {
	case "", "rbac":
		s.Authorization.RBAC = &spec.Empty{}
	case "alwaysallow":
		s.Authorization.AlwaysAllow = &spec.Empty{}
	default:
		return fmt.Errorf("--authorization %s: use RBAC or AlwaysAllow", g.Authorization)
	}
	return nil
}

func (g *generator) podNetwork() error {
	switch n := &g.spec.Networking; strings.ToLower(g.Networking) {
	case "", "builtin":
		n.Builtin = &spec.Empty{}
	case "cni", "external":
		n.CNI = &spec.Empty{}
	case "cilium":
		n.Cilium = spec.Settings{}
	case "calico":
		n.Calico = spec.Settings{}
	case "flannel", "flannel-vxlan":
		n.Flannel = spec.Settings{"backend": "vxlan"}
	case "amazonvpc", "amazon-vpc-routed-eni":
		n.AmazonVPC = spec.Settings{}
	default:
		return fmt.Errorf("--networking %s is not supported; use builtin, cilium, calico, flannel, amazonvpc or cni", g.Networking)
	}
	return nil
}

func title(word string) string {
	if word == "" {
		return ""
	}
	return strings.ToUpper(word[:1]) + strings.ToLower(word[1:])
}
