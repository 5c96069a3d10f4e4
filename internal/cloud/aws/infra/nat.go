package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/pkg/spec"
)

func (c *cluster) addressKind() *kind[ec2.AllocateAddressInput, ec2types.Address] {
	type f = found[ec2types.Address]
	return &kind[ec2.AllocateAddressInput, ec2types.Address]{
		name: "address", retag: c.retagEC2,
		load: func(ctx context.Context) ([]f, error) {
			out, err := c.ec2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{Filters: c.mine()}) // it has no pages
			return each(val(out).Addresses, func(a ec2types.Address) f {
				return f{item: a, id: val(a.AllocationId), tags: ec2Tags(a.Tags), inUse: val(a.AssociationId) != ""}
			}), err
		},
		remove: func(ctx context.Context, a f) error {
			err := gone(c.ec2.ReleaseAddress(ctx, &ec2.ReleaseAddressInput{AllocationId: &a.id}))
			if code(err) == "AuthFailure" { // the answer while a deleted NAT gateway still holds it
				return engine.Transient(err)
			}
			return err
		},
		create: func(ctx context.Context, w ec2.AllocateAddressInput, t tags) (string, error) {
			w.TagSpecifications = t.on(ec2types.ResourceTypeElasticIp)
			out, err := c.ec2.AllocateAddress(ctx, &w)
			return val(val(out).AllocationId), err
		},
	}
}

func (c *cluster) describeNATs(ctx context.Context, filters []ec2types.Filter) ([]found[ec2types.NatGateway], error) {
	type f = found[ec2types.NatGateway]
	listed, err := all(ctx, ec2.NewDescribeNatGatewaysPaginator(c.ec2, &ec2.DescribeNatGatewaysInput{Filter: filters}), func(page *ec2.DescribeNatGatewaysOutput) []f {
		return each(page.NatGateways, func(n ec2types.NatGateway) f {
			return f{item: n, id: val(n.NatGatewayId), tags: ec2Tags(n.Tags), inUse: n.State == ec2types.NatGatewayStateAvailable}
		})
	})
	return slices.DeleteFunc(listed, func(n f) bool { return n.item.State == ec2types.NatGatewayStateDeleted }), err
}

type natSpec struct {
	Subnet, Address *ref
	// UserAddress is the address as the spec gives it, if it does.
	UserAddress string
}

func (c *cluster) natKind() *kind[natSpec, ec2types.NatGateway] {
	type f = found[ec2types.NatGateway]
	return &kind[natSpec, ec2types.NatGateway]{
		name: "nat-gateway", uses: "subnet address internet-gateway", retag: c.retagEC2,
		load: func(ctx context.Context) ([]f, error) { return c.describeNATs(ctx, c.mine()) },
		remove: func(ctx context.Context, n f) error {
			if err := gone(c.ec2.DeleteNatGateway(ctx, &ec2.DeleteNatGatewayInput{NatGatewayId: &n.id})); err != nil {
				return err
			}
			left, err := c.describeNATs(ctx, where("nat-gateway-id", n.id))
			if err == nil && len(left) > 0 && left[0].item.State != ec2types.NatGatewayStateFailed {
				return engine.Transient(errors.New("it is being deleted"))
			}
			return err
		},
		shows: func(w natSpec) settings {
			return settings{"subnet": w.Subnet.String(), "address": cmp.Or(w.UserAddress, w.Address.String())}
		},
		create: func(ctx context.Context, w natSpec, t tags) (string, error) {
			return c.once(t, "nat", func(token *string) (string, error) {
				out, err := c.ec2.CreateNatGateway(ctx, &ec2.CreateNatGatewayInput{
					ClientToken: token, SubnetId: new(w.Subnet.String()), AllocationId: new(w.Address.String()),
					TagSpecifications: t.on(ec2types.ResourceTypeNatgateway),
				})
				if err != nil || slices.Contains([]ec2types.NatGatewayState{"deleted", "deleting", "failed"}, out.NatGateway.State) {
					return "", err
				}
				return val(out.NatGateway.NatGatewayId), nil
			})
		},
		compare: func(_ context.Context, _ *resource.Diff, _ natSpec, have ec2types.NatGateway) error {
			switch have.State {
			case ec2types.NatGatewayStateAvailable:
				return nil
			case ec2types.NatGatewayStateFailed:
				return fmt.Errorf("%s failed: %s; delete it and update again", val(have.NatGatewayId), val(have.FailureMessage))
			}
			return engine.Transient(fmt.Errorf("it is %s", have.State))
		},
	}
}

// natAddress returns the user's address for the NAT gateway of a subnet: an allocation ID, an IP address, or "".
func natAddress(s spec.Subnet) string {
	if strings.HasPrefix(s.Egress, "eipalloc-") {
		return s.Egress
	}
	return s.PublicIP
}

func needsNAT(s spec.Subnet) bool {
	return s.ID == "" && !public(s) && (s.Egress == "" || strings.HasPrefix(s.Egress, "eipalloc-"))
}

// natUsers returns the subnets for which Keelson makes a NAT gateway.
func natUsers(s *spec.ClusterSpec) []spec.Subnet {
	return slices.DeleteFunc(slices.Clone(s.Subnets), func(subnet spec.Subnet) bool { return !needsNAT(subnet) && !publicWithNAT64(s, subnet) })
}

// natHome returns the public subnet for a zone's NAT gateway. It is in another zone only if there is none in this one.
func natHome(subnets []spec.Subnet, zone string) (spec.Subnet, bool) {
	homes := slices.DeleteFunc(slices.Clone(subnets), func(s spec.Subnet) bool { return !public(s) })
	if len(homes) == 0 {
		return spec.Subnet{}, false
	}
	return homes[max(0, slices.IndexFunc(homes, func(s spec.Subnet) bool { return s.Zone == zone }))], true
}

// natKey has the gateway's address in it, which cannot change, so that another makes a new gateway before the old one goes.
func natKey(s spec.Subnet) string { return strings.TrimSuffix(s.Zone+"/"+natAddress(s), "/") }

func (b *builder) addNAT(s spec.Subnet) *ref {
	home, _ := natHome(b.spec.Subnets, s.Zone) // Complete has checked
	name := tags{"Name": s.Zone + "." + b.ref.Name}
	address := b.addAddress(s, name)
	b.checks = append(b.checks, func(ctx context.Context) error { return b.checkNATHome(ctx, natKey(s)) })
	return add(b, b.nats, want[natSpec]{
		Key: natKey(s), needs: append([]*ref{address}, b.ready[home.Name]...), Tags: name,
		Spec: natSpec{Subnet: b.subnet[home.Name], Address: address, UserAddress: natAddress(s)},
	})
}

// checkNATHome refuses to drop the subnet of a gateway that is still wanted. The gateway would lose
// its route table, and so its machines their way out, and the subnet could not be deleted.
func (b *builder) checkNATHome(ctx context.Context, key string) error {
	nat, err := find(ctx, b.cluster, b.nats, key)
	if nat == nil {
		return err
	}
	subnets, err := made(ctx, b.cluster, b.subnets)
	for name, twins := range subnets {
		if twins[0].id == val(nat.item.SubnetId) && b.subnet[name] == nil {
			return fmt.Errorf("subnet %s holds the NAT gateway %s, which cannot move; keep the subnet, or delete the gateway and update again", name, nat.id)
		}
	}
	return err
}

func (b *builder) addAddress(s spec.Subnet, name tags) *ref {
	if theirs := natAddress(s); theirs != "" {
		address, filter := existing(theirs), "public-ip"
		if theirs == s.Egress {
			filter = "allocation-id"
		}
		b.checks = append(b.checks, func(ctx context.Context) error {
			out, err := b.ec2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{Filters: where(filter, theirs)})
			if err != nil || len(out.Addresses) == 0 {
				return cmp.Or(err, fmt.Errorf("subnet %s: the account has no elastic address %s in %s", s.Name, theirs, b.region))
			}
			address.value.Set(val(out.Addresses[0].AllocationId))
			return nil
		})
		return address
	}
	return add(b, b.addresses, want[ec2.AllocateAddressInput]{Key: s.Zone, Tags: name, Spec: ec2.AllocateAddressInput{Domain: ec2types.DomainTypeVpc}})
}
