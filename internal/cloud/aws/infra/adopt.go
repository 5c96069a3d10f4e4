package infra

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

// surveyor matches a kOps cluster's resources with those that Keelson would make from the same spec.
type surveyor struct {
	*cluster
	*kinds
	cloud.Survey
	model cloud.Model
	// subnetNames maps the ID of each of the cluster's subnets to its name in the spec.
	subnetNames map[string]string
	// controllerTargets is kops-controller's target group, if it has one.
	controllerTargets string
}

// Survey implements cloud.Adopter. The cluster must have been opened as Borrowed, with no claims.
func (c *cluster) Survey(ctx context.Context, model cloud.Model) (cloud.Survey, error) {
	s := &surveyor{cluster: c, kinds: c.newKinds(), model: model, subnetNames: map[string]string{}}
	s.Inheritance = cloud.Inheritance{Stage: cloud.Borrowed, Names: map[engine.ID]string{}, Claims: map[string]cloud.Claim{}}
	for _, step := range []func(context.Context) error{
		s.surveyNetwork, s.surveyRoutes, s.surveyBalancers, s.surveyGroups, s.surveyVolumes, s.surveyRoles, s.surveyRecords, s.surveyQueue,
	} {
		if err := step(ctx); err != nil {
			return cloud.Survey{}, brief(err)
		}
	}
	return s.Survey, nil
}

// Enlist implements cloud.Adopter.
func (c *cluster) Enlist(ctx context.Context, m cloud.Machine, fingerprint string) error {
	t := tags{names.TagUID: c.ref.UID, names.TagGroup: m.Group, names.TagRole: string(m.Role)}
	if fingerprint != "" {
		t[names.TagFingerprint] = fingerprint
	}
	return brief(c.retagEC2(ctx, m.ID, t, nil))
}

func (s *surveyor) obstacle(remedy, format string, args ...any) {
	s.Obstacles = append(s.Obstacles, cloud.Obstacle{Problem: fmt.Sprintf(format, args...), Remedy: remedy})
}

func (s *surveyor) kopsUpdate() string { return "kops update cluster " + s.ref.Name + " --yes" }

// theirs lists what of a kind has kOps' tag for the cluster, and none of Keelson's.
func theirs[W, T any](ctx context.Context, s *surveyor, k *kind[W, T]) ([]found[T], error) {
	all, err := k.list(ctx)
	return slices.DeleteFunc(slices.Clone(all), func(f found[T]) bool {
		return f.tags[names.ClusterTag(s.ref.Name)] != "owned" || f.tags[names.TagUID] != ""
	}), err
}

// claimAll claims each of them under the key that keyOf gives it. One without a key is a leftover.
func claimAll[W, T any](ctx context.Context, s *surveyor, k *kind[W, T], keyOf func(found[T]) string) error {
	all, err := theirs(ctx, s, k)
	for _, f := range all {
		s.claim(k.name, f.id, cloud.Claim{Key: keyOf(f)})
	}
	return err
}

func (s *surveyor) claim(kind, id string, claim cloud.Claim) {
	if claim.Key == "" {
		claim.Key, claim.Leftover = "kops/"+id, true
	}
	if other := s.holder(kind, claim.Key); other != "" && other != id {
		s.obstacle("delete the one that is not in use; `"+s.kopsUpdate()+" --prune` removes what kOps has replaced", "%s and %s are both the cluster's %s %s", other, id, kind, claim.Key)
	}
	s.Claims[kind+"/"+id] = claim
}

// holder returns the ID of what is claimed under a key, or "".
func (s *surveyor) holder(kind, key string) string {
	for _, name := range slices.Sorted(maps.Keys(s.Claims)) {
		if id, ok := strings.CutPrefix(name, kind+"/"); ok && s.Claims[name].Key == key {
			return id
		}
	}
	return ""
}

func (s *surveyor) need(kind, key string) {
	if s.holder(kind, key) == "" {
		s.obstacle("finish kOps' own update: `"+s.kopsUpdate()+"`", "AWS has no %s %s of this cluster", kind, key)
	}
}

func isMain[T any](found[T]) string { return mainKey }

// shortName returns a resource's Name tag without the cluster's name.
func (s *surveyor) shortName(t tags) string { return strings.TrimSuffix(t["Name"], "."+s.ref.Name) }

func (s *surveyor) surveyNetwork(ctx context.Context) error {
	for _, subnet := range s.spec.Subnets {
		if subnet.ID != "" {
			s.subnetNames[subnet.ID] = subnet.Name
		}
	}
	err := cmp.Or(
		claimAll(ctx, s, s.vpcs, isMain), claimAll(ctx, s, s.dhcpOptions, isMain), claimAll(ctx, s, s.gateways, isMain), claimAll(ctx, s, s.egressGateways, isMain),
		claimAll(ctx, s, s.subnets, func(f found[ec2types.Subnet]) string {
			s.subnetNames[f.id] = subnetNamed(s.spec, s.shortName(f.tags)).Name
			return s.subnetNames[f.id]
		}),
		claimAll(ctx, s, s.keyPairs, func(found[ec2types.KeyPairInfo]) string { return "" }),
		claimAll(ctx, s, s.templates, func(found[ec2types.LaunchTemplate]) string { return "" }),
	)
	if !sharesNetwork(s.spec) {
		s.need("vpc", mainKey)
	}
	for _, subnet := range s.spec.Subnets {
		if subnet.ID == "" {
			s.need("subnet", subnet.Name)
		}
	}
	// The others with the cluster's tag are its controllers'.
	keys := map[string]string{"masters": "masters", "nodes": "nodes", "bastion": "bastions", "api-elb": "api-elb", "bastion-elb": "bastion-elb"}
	groups, groupErr := theirs(ctx, s, s.securityGroups)
	for _, g := range groups {
		if key := keys[strings.TrimSuffix(val(g.item.GroupName), "."+s.ref.Name)]; key != "" {
			s.claim("security-group", g.id, cloud.Claim{Key: key})
		}
	}
	return cmp.Or(err, groupErr)
}

// surveyRoutes goes by what each table and gateway is used for, since kOps names them by zone and Keelson by subnet.
func (s *surveyor) surveyRoutes(ctx context.Context) error {
	natKeys, zones := map[string]string{}, map[string]string{} // by a gateway's ID, and by its address'
	zoneOf := map[string]string{}
	err := claimAll(ctx, s, s.routeTables, func(f found[ec2types.RouteTable]) string {
		i := slices.IndexFunc(s.spec.Subnets, func(subnet spec.Subnet) bool {
			return subnet.ID == "" && slices.ContainsFunc(f.item.Associations, func(a ec2types.RouteTableAssociation) bool { return s.subnetNames[val(a.SubnetId)] == subnet.Name })
		})
		if i < 0 {
			return ""
		}
		subnet := s.spec.Subnets[i]
		if public(subnet) {
			return "public"
		}
		for _, r := range f.item.Routes {
			if needsNAT(subnet) && r.NatGatewayId != nil && val(r.DestinationCidrBlock) == anywhere4 {
				natKeys[*r.NatGatewayId], zoneOf[*r.NatGatewayId] = natKey(subnet), subnet.Zone
			}
		}
		return "private-" + subnet.Name
	})
	natErr := claimAll(ctx, s, s.nats, func(f found[ec2types.NatGateway]) string {
		for _, address := range f.item.NatGatewayAddresses {
			zones[val(address.AllocationId)] = zoneOf[f.id]
		}
		return natKeys[f.id]
	})
	// An address that no gateway of the cluster's has may be a controller's, and one that the spec names is the user's.
	addresses, addressErr := theirs(ctx, s, s.addresses)
	for _, a := range addresses {
		if zone, used := zones[a.id]; used && (zone == "" || s.holder("nat-gateway", zone) != "") {
			s.claim("address", a.id, cloud.Claim{Key: zone})
		}
	}
	for _, subnet := range s.spec.Subnets {
		if needsNAT(subnet) {
			s.need("nat-gateway", natKey(subnet))
		}
	}
	return cmp.Or(err, natErr, addressErr)
}

// managerTagPrefix and an etcd cluster's name make the tag that holds a volume's member, a slash, and all members.
const managerTagPrefix = "k8s.io/etcd/"

func (s *surveyor) surveyVolumes(ctx context.Context) error {
	volumes, err := theirs(ctx, s, s.volumes)
	if err != nil {
		return err
	}
	instances, err := s.describeInstances(ctx, s.named())
	for _, want := range s.model.Volumes {
		key := want.Member.Name + ".etcd-" + want.Etcd
		for _, v := range volumes {
			if member, _, _ := strings.Cut(v.tags[managerTagPrefix+want.Etcd], "/"); member != want.Member.Name {
				continue
			}
			s.claim("volume", v.id, cloud.Claim{Key: key, Tags: tags{names.TagEtcd: want.Etcd, names.TagMember: want.Member.Name}})
			volume := cloud.Volume{ID: v.id, Etcd: want.Etcd, Member: want.Member.Name}
			for _, i := range instances {
				if slices.ContainsFunc(v.item.Attachments, func(a ec2types.VolumeAttachment) bool { return val(a.InstanceId) == i.id }) {
					volume.Holder, volume.Group = i.id, i.tags[names.TagGroup]
				}
			}
			s.Volumes = append(s.Volumes, volume)
		}
		s.need("volume", key)
	}
	return err
}

// The tags that name the service account of a role.
const accountNameTag, accountNamespaceTag = "service-account.kops.k8s.io/name", "service-account.kops.k8s.io/namespace"

func (s *surveyor) surveyRoles(ctx context.Context) error {
	roles, err := theirs(ctx, s, s.roles)
	if err != nil {
		return err
	}
	wanted := s.accountKeys()
	for _, r := range roles {
		key, _, _ := strings.Cut(r.name, ".")
		if name := r.tags[accountNameTag]; name != "" {
			key = wanted[[2]string{r.tags[accountNamespaceTag], name}]
		} else if !slices.ContainsFunc(s.model.Groups, func(g cloud.Group) bool { return names.Plural(g.Role) == key && g.Spec.Spec.IAM.Profile == "" }) {
			key = ""
		}
		if s.claim("role", r.id, cloud.Claim{Key: key}); key != "" {
			s.Names[engine.ID("role/"+key)] = r.name
		}
		if r.tags[accountNameTag] == "" { // A machine's role has a profile of its name.
			s.claim("instance-profile", r.id, cloud.Claim{Key: key})
		}
	}
	for _, g := range s.model.Groups {
		if g.Spec.Spec.IAM.Profile == "" {
			s.need("role", names.Plural(g.Role))
		} else if g.Role != nodeconfig.Bastion {
			s.obstacle("remove spec.iam.profile from the group, and roll it with kOps", "group %s has an instance profile of your own, to which Keelson cannot add what its machines need", g.Name)
		}
	}
	providers, err := theirs(ctx, s, s.providers)
	for _, p := range providers {
		s.claim("oidc-provider", p.id, cloud.Claim{Key: p.name})
	}
	return err
}
