package infra

import (
	"context"
	"fmt"
	"slices"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// listener forwards a port. With a certificate it ends TLS.
type listener struct {
	Port                int
	Target              *ref
	Certificate, Policy string
}

func (l listener) protocol() elbtypes.ProtocolEnum {
	if l.Certificate != "" {
		return elbtypes.ProtocolEnumTls
	}
	return elbtypes.ProtocolEnumTcp
}

func (l listener) String() string {
	return listenerText(l.protocol(), l.Target.String(), l.Certificate, l.Policy)
}

func listenerText(protocol elbtypes.ProtocolEnum, target, certificate, policy string) string {
	if protocol != elbtypes.ProtocolEnumTls {
		return string(protocol) + " to " + target
	}
	return fmt.Sprintf("TLS to %s, with %s and %s", target, certificate, policy)
}

// compareListeners looks only at the given ports, if there are any.
func (c *cluster) compareListeners(ctx context.Context, d *resource.Diff, balancer *string, wanted []listener, ports ...int) error {
	listed, err := all(ctx, elb.NewDescribeListenersPaginator(c.elb, &elb.DescribeListenersInput{LoadBalancerArn: balancer}),
		func(page *elb.DescribeListenersOutput) []elbtypes.Listener { return page.Listeners })
	if err != nil {
		return err
	}
	if ports != nil {
		listed = slices.DeleteFunc(listed, func(l elbtypes.Listener) bool { return !slices.Contains(ports, int(val(l.Port))) })
	}
	have, arns := map[int]string{}, map[int]*string{}
	for _, l := range listed {
		number := int(val(l.Port))
		targets := each(l.DefaultActions, func(a elbtypes.Action) string { return val(a.TargetGroupArn) })
		certificates := each(l.Certificates, func(c elbtypes.Certificate) string { return val(c.CertificateArn) })
		have[number], arns[number] = listenerText(l.Protocol, joined(targets), joined(certificates), val(l.SslPolicy)), l.ListenerArn
		if !slices.ContainsFunc(wanted, func(w listener) bool { return w.Port == number }) {
			d.Update(fmt.Sprint("listener ", number), have[number], "", func(ctx context.Context) error {
				return gone(c.elb.DeleteListener(ctx, &elb.DeleteListenerInput{ListenerArn: l.ListenerArn}))
			})
		}
	}
	for _, l := range wanted {
		in := &elb.CreateListenerInput{
			LoadBalancerArn: balancer, Port: new(int32(l.Port)), Protocol: l.protocol(), SslPolicy: given(l.Policy),
			DefaultActions: []elbtypes.Action{{Type: elbtypes.ActionTypeEnumForward, TargetGroupArn: new(l.Target.String())}},
		}
		if l.Certificate != "" {
			in.Certificates = []elbtypes.Certificate{{CertificateArn: &l.Certificate}}
		}
		d.Update(fmt.Sprint("listener ", l.Port), have[l.Port], l.String(), func(ctx context.Context) error {
			if arns[l.Port] == nil {
				return only(c.elb.CreateListener(ctx, in))
			}
			modify := recast[elb.ModifyListenerInput](in)
			modify.ListenerArn = arns[l.Port]
			return only(c.elb.ModifyListener(ctx, modify))
		})
	}
	return nil
}

// addTargetGroup declares a target group that the machines of a listener's roles join. They need only it, and not its balancer.
func (b *builder) addTargetGroup(balancer, purpose string, l cloud.Listener, tls bool) *ref {
	key, number, protocol := balancer+"-"+purpose, l.Port, elbtypes.ProtocolEnumTcp
	if tls {
		protocol = elbtypes.ProtocolEnumTls
	}
	name := b.balancerName("target-group", key)
	check := elb.ModifyTargetGroupInput{
		HealthCheckProtocol: elbtypes.ProtocolEnumTcp, HealthCheckPort: new("traffic-port"), HealthCheckIntervalSeconds: new(int32(10)),
		HealthyThresholdCount: new(int32(2)), UnhealthyThresholdCount: new(int32(2)), HealthCheckTimeoutSeconds: new(int32(5)),
	}
	if number == nodeconfig.APIPort {
		check.HealthCheckProtocol, check.HealthCheckPath = elbtypes.ProtocolEnumHttps, &l.HealthPath
	}
	attributes := settings{
		// protokube tells outsiders by their address. The targets still admit them, because their rule names the balancer's
		// security group. Elsewhere the address is not kept, since a target could then not reach itself.
		"preserve_client_ip.enabled":                          fmt.Sprint(balancer == publicBalancer && number == nodeconfig.ProtokubePort),
		"deregistration_delay.timeout_seconds":                "30",
		"deregistration_delay.connection_termination.enabled": "true",
	}
	group := add(b, b.targetGroups, want[targetGroupSpec]{
		Key: key, Name: name, needs: []*ref{b.vpc},
		Spec: targetGroupSpec{VPC: b.vpc, Name: name, Protocol: protocol, Port: number, HealthCheck: check, Attributes: attributes},
	})
	for _, role := range l.Roles {
		b.targets[role] = append(b.targets[role], group)
	}
	return group
}
