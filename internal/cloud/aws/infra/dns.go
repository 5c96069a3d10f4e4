package infra

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

// dnsNames returns, by the key of each balancer, the names that lead to it.
func (b *builder) dnsNames() map[string][]string {
	records := map[string][]string{}
	asked := b.spec.Topology.DNS.Type != spec.DNSNone || b.spec.API.DNS != nil && b.spec.DNSZone != ""
	if !asked || strings.HasSuffix(b.spec.MasterPublicName, ".k8s.local") {
		return records
	}
	records[outerBalancer(b.spec)] = []string{b.spec.MasterPublicName}
	if name := nodeconfig.APIName(b.ref.Name); b.spec.API.LoadBalancer.UseForInternalAPI && name != b.spec.MasterPublicName && !strings.HasSuffix(name, ".k8s.local") {
		records[innerBalancer] = append(records[innerBalancer], name)
	}
	if name := val(b.spec.Topology.Bastion).PublicName; name != "" && b.model.Has(nodeconfig.Bastion) {
		records[bastionBalancer(b.spec)] = []string{name}
	}
	return records
}

func canonical(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func zoneID(zone dnstypes.HostedZone) string { return path.Base(val(zone.Id)) }

func (c *cluster) hostedZones(ctx context.Context) ([]dnstypes.HostedZone, error) {
	return all(ctx, route53.NewListHostedZonesPaginator(c.route53, &route53.ListHostedZonesInput{}),
		func(page *route53.ListHostedZonesOutput) []dnstypes.HostedZone { return page.HostedZones })
}

func (b *builder) lookAtZones(ctx context.Context) error {
	wanted := slices.Concat(slices.Collect(maps.Values(b.dnsNames()))...)
	if len(wanted) == 0 {
		return nil
	}
	zones, err := b.hostedZones(ctx)
	if err != nil {
		return err
	}
	b.zoneOf = map[string]dnstypes.HostedZone{}
	for _, name := range set(wanted) {
		if b.zoneOf[name], err = pickZone(zones, b.spec, name); err != nil {
			return err
		}
	}
	return nil
}

// pickZone returns the zone that dnsZone names, or else the closest one above the name.
func pickZone(zones []dnstypes.HostedZone, s *spec.ClusterSpec, name string) (dnstypes.HostedZone, error) {
	zones = slices.DeleteFunc(slices.Clone(zones), func(z dnstypes.HostedZone) bool {
		apex := canonical(val(z.Name))
		return !strings.HasSuffix("."+name, "."+apex) || val(z.Config).PrivateZone != (s.Topology.DNS.Type == spec.DNSPrivate) ||
			s.DNSZone != "" && path.Base(s.DNSZone) != zoneID(z) && canonical(s.DNSZone) != apex
	})
	slices.SortFunc(zones, func(a, b dnstypes.HostedZone) int { return len(val(b.Name)) - len(val(a.Name)) })
	switch {
	case len(zones) == 0:
		return dnstypes.HostedZone{}, fmt.Errorf("no %s for %s is in Route 53; create one, or set spec.topology.dns.type to None",
			strings.TrimSpace(strings.ToLower(s.Topology.DNS.Type)+" hosted zone "+s.DNSZone), name)
	case len(zones) > 1 && val(zones[0].Name) == val(zones[1].Name):
		return zones[0], fmt.Errorf("both %s and %s are hosted zones for %s; set spec.dnsZone to one of these IDs", zoneID(zones[0]), zoneID(zones[1]), name)
	}
	return zones[0], nil
}

// record is what a zone has under one name.
type record struct {
	// address is the A or CNAME record, and owner the TXT record that holds a cluster's UID. They change together.
	address, owner *dnstypes.ResourceRecordSet
	// ipv6 is the AAAA record, which counts only in a cluster with IPv6, or as the alias that kOps writes in any.
	ipv6 *dnstypes.ResourceRecordSet
	ours bool
}

func (c *cluster) ownerText() string { return `"` + names.TagUID + "=" + c.ref.UID + `"` }

func (c *cluster) readRecord(ctx context.Context, zone, name string) (r record, err error) {
	pages := route53.NewListResourceRecordSetsPaginator(c.route53, &route53.ListResourceRecordSetsInput{HostedZoneId: &zone, StartRecordName: &name})
	for more := true; more && pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return r, err
		}
		for _, s := range page.ResourceRecordSets {
			switch {
			case canonical(val(s.Name)) != name:
				more = false
			case s.Type == dnstypes.RRTypeA || s.Type == dnstypes.RRTypeCname:
				r.address = &s
			case s.Type == dnstypes.RRTypeAaaa && (cloud.HasIPv6(c.spec) || c.ref.Inherited.Names != nil && s.AliasTarget != nil):
				r.ipv6 = &s
			case s.Type == dnstypes.RRTypeTxt:
				r.owner, r.ours = &s, len(s.ResourceRecords) == 1 && val(s.ResourceRecords[0].Value) == c.ownerText()
			}
		}
	}
	return r, nil
}

func (c *cluster) changeRecords(ctx context.Context, zone string, action dnstypes.ChangeAction, sets ...*dnstypes.ResourceRecordSet) error {
	batch := &dnstypes.ChangeBatch{}
	for _, s := range sets {
		if s != nil {
			batch.Changes = append(batch.Changes, dnstypes.Change{Action: action, ResourceRecordSet: s})
		}
	}
	return only(c.route53.ChangeResourceRecordSets(ctx, &route53.ChangeResourceRecordSetsInput{HostedZoneId: &zone, ChangeBatch: batch}))
}

func (c *cluster) removeRecord(ctx context.Context, note string) error {
	zone, name, _ := strings.Cut(note, "/")
	have, err := c.readRecord(ctx, zone, name)
	if err != nil || !have.ours {
		return gone(0, err)
	}
	return c.changeRecords(ctx, zone, dnstypes.ChangeActionDelete, have.address, have.ipv6, have.owner)
}

func (b *builder) addRecords(balancers map[string]*ref) {
	linked, wanted := map[string]bool{}, b.dnsNames()
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		for _, name := range wanted[key] {
			zone := b.zoneOf[name]
			if !slices.Contains(b.ref.Inherited.HeldNames, name) {
				b.addRecord(zoneID(zone), name, balancers[key])
			}
			if val(zone.Config).PrivateZone && b.networkID == "" && !linked[zoneID(zone)] {
				linked[zoneID(zone)] = true
				b.addNoted(b.zoneLinks, zoneID(zone), b.vpc)
			}
		}
	}
}

func (b *builder) addRecord(zone, name string, balancer *ref) {
	b.checks = append(b.checks, func(ctx context.Context) error { return only(b.readOwnRecord(ctx, zone, name)) })
	b.addNoted(b.records, zone+"/"+name, balancer)
}

func (c *cluster) readOwnRecord(ctx context.Context, zone, name string) (record, error) {
	have, err := c.readRecord(ctx, zone, name)
	_, inherited := c.ref.Inherited.Claims[inheritedRecord+"/"+zone+"/"+name]
	if err == nil && !have.ours && (!inherited || have.owner != nil) && (have.address != nil || have.ipv6 != nil || have.owner != nil) {
		err = fmt.Errorf("%s has a record in the zone %s that is not this cluster's; delete it, or use another name", name, zone)
	}
	return have, err
}

func (c *cluster) recordKind(balancers *kind[*balancer, elbtypes.LoadBalancer]) *kind[noteSpec, string] {
	k := c.noteKind("dns-record", c.removeRecord)
	k.shows = func(w noteSpec) settings { return settings{"alias": w.Target.String()} }
	k.compare = func(ctx context.Context, d *resource.Diff, w noteSpec, note string) error {
		zone, name, _ := strings.Cut(note, "/")
		have, err := c.readOwnRecord(ctx, zone, name)
		if err != nil {
			return err
		}
		lb, err := find(ctx, c, balancers, w.Target.key)
		target := val(lb).item
		from := canonical(val(val(val(have.address).AliasTarget).DNSName))
		if !have.ours && from != "" {
			from += ", of kOps"
		}
		d.Update("alias", from, cmp.Or(canonical(val(target.DNSName)), w.Target.String()), func(ctx context.Context) error {
			return c.changeRecords(ctx, zone, dnstypes.ChangeActionUpsert,
				&dnstypes.ResourceRecordSet{Name: &name, Type: dnstypes.RRTypeA, AliasTarget: &dnstypes.AliasTarget{
					DNSName: target.DNSName, HostedZoneId: target.CanonicalHostedZoneId,
				}},
				&dnstypes.ResourceRecordSet{Name: &name, Type: dnstypes.RRTypeTxt, TTL: new(int64(300)), ResourceRecords: []dnstypes.ResourceRecord{
					{Value: new(c.ownerText())},
				}})
		})
		if cloud.HasIPv6(c.spec) { // It comes second, so that it is never there without its owner.
			from := canonical(val(val(val(have.ipv6).AliasTarget).DNSName))
			d.Update("aliasIPv6", from, cmp.Or(canonical(val(target.DNSName)), w.Target.String()), func(ctx context.Context) error {
				return c.changeRecords(ctx, zone, dnstypes.ChangeActionUpsert, &dnstypes.ResourceRecordSet{
					Name: &name, Type: dnstypes.RRTypeAaaa, AliasTarget: &dnstypes.AliasTarget{DNSName: target.DNSName, HostedZoneId: target.CanonicalHostedZoneId},
				})
			})
		}
		return err
	}
	return k
}

// zoneLinkKind lets our VPC see a private zone.
func (c *cluster) zoneLinkKind() *kind[noteSpec, string] {
	k := c.noteKind("dns-zone-link", c.unlinkZone)
	k.compare = func(ctx context.Context, d *resource.Diff, w noteSpec, zone string) error {
		have, err := c.route53.GetHostedZone(ctx, &route53.GetHostedZoneInput{Id: &zone})
		if vpc := w.Target.String(); err == nil && !slices.ContainsFunc(have.VPCs, func(v dnstypes.VPC) bool { return val(v.VPCId) == vpc }) {
			d.Update("vpc", "", vpc, func(ctx context.Context) error {
				return only(c.route53.AssociateVPCWithHostedZone(ctx, &route53.AssociateVPCWithHostedZoneInput{
					HostedZoneId: &zone, VPC: &dnstypes.VPC{VPCId: &vpc, VPCRegion: dnstypes.VPCRegion(c.region)},
				}))
			})
		}
		return err
	}
	return k
}

func (c *cluster) unlinkZone(ctx context.Context, zone string) error {
	vpc, err := find(ctx, c, c.vpcKind(), mainKey)
	if vpc == nil {
		return err
	}
	err = gone(c.route53.DisassociateVPCFromHostedZone(ctx, &route53.DisassociateVPCFromHostedZoneInput{
		HostedZoneId: &zone, VPC: &dnstypes.VPC{VPCId: &vpc.id, VPCRegion: dnstypes.VPCRegion(c.region)},
	}))
	if code(err) == "LastVPCAssociation" { // a private zone must keep one, even that of a deleted VPC
		return nil
	}
	return err
}
