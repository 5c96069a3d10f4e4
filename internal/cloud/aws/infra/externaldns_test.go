package infra

import (
	"slices"
	"testing"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
)

// The real external-dns is in tests/aws. These are the records that it does not write there.
func TestDeletionTakesOnlyRecordsThatLeadToOurBalancers(t *testing.T) {
	a, ctx := open(t), t.Context()
	zone := zoneID(*ok(a.route53.CreateHostedZone(ctx, &route53.CreateHostedZoneInput{Name: new("shop.example"), CallerReference: new("shop")})).HostedZone)
	p := a.newPlan("records.k8s.local", `cluster: {externalDns: {provider: external-dns}}`)
	p.apply()
	ours := val(ok(a.elb.CreateLoadBalancer(ctx, &elb.CreateLoadBalancerInput{
		Name: new("service"), Type: "network", Subnets: []string{p.id("subnet/a")}, Tags: tags{names.ClusterTag(p.name): "owned"}.elb(),
	})).LoadBalancers[0].DNSName)
	write := func(name, mark, set, owner, target string) {
		record := func(name string, kind dnstypes.RRType, value string) *dnstypes.ResourceRecordSet {
			s := &dnstypes.ResourceRecordSet{Name: new(name + ".shop.example."), Type: kind, TTL: new(int64(60)), ResourceRecords: []dnstypes.ResourceRecord{{Value: &value}}}
			if set != "" {
				s.SetIdentifier, s.Weight = &set, new(int64(1))
			}
			return s
		}
		must(t, a.changeRecords(ctx, zone, "CREATE", record(name, "CNAME", target),
			record(mark+name, "TXT", `"heritage=external-dns,external-dns/owner=`+owner+`,external-dns/resource=service/default/web"`)))
	}
	owner := cloud.DNSOwner(p.name)
	write("web", "cname-", "", owner, ours)
	write("split", "cname-", "blue", owner, ours)
	write("split", "cname-", "green", "kops-green.k8s.local", "green.example")
	write("namesake", "cname-", "", owner, "elsewhere.example")
	write("theirs", "cname-", "", owner+".other", ours)

	must(t, p.remove(ctx, false))
	var left []string
	var sets []*dnstypes.ResourceRecordSet
	for _, s := range ok(a.route53.ListResourceRecordSets(ctx, &route53.ListResourceRecordSetsInput{HostedZoneId: &zone})).ResourceRecordSets {
		if s.Type == "CNAME" || s.Type == "TXT" {
			left, sets = append(left, val(s.Name)+val(s.SetIdentifier)), append(sets, &s)
		}
	}
	if want := []string{
		"cname-namesake.shop.example.", "cname-split.shop.example.green", "cname-theirs.shop.example.", "namesake.shop.example.", "split.shop.example.green", "theirs.shop.example.",
	}; !slices.Equal(set(left), want) {
		t.Errorf("left %q, want %q", set(left), want)
	}
	infra, _, _ := p.connect()
	if kept := ok(infra.Owned(ctx)); len(kept) != 1 {
		t.Errorf("the deletion names %d things that it kept", len(kept))
	} else {
		contains(t, string(kept[0].ID)+kept[0].Keep, "namesake.shop.example", "it leads to elsewhere.example")
	}
	must(t, a.changeRecords(ctx, zone, "DELETE", sets...))
	ok(a.route53.DeleteHostedZone(ctx, &route53.DeleteHostedZoneInput{Id: &zone}))
}
