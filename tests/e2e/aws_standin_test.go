//go:build e2e && linux

package e2e

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/control"
	"github.com/keelson/keelson/internal/cloud/aws/platform"
	"github.com/keelson/keelson/internal/cloud/local/balancer"
	"github.com/keelson/keelson/tests/internal/rehearsal"
	"github.com/keelson/keelson/tests/testenv/awstest"
	"github.com/keelson/keelson/tests/testenv/imdstest"
)

// awsStandIn gives moto's records a body: what they describe is booted, wired and enforced on the rig.
// It knows nothing of how Keelson names or arranges them.
type awsStandIn struct {
	*rehearsal.Rig
	t       *testing.T
	api     *awstest.Server
	ec2     *ec2.Client
	elb     *elb.Client
	scaling *autoscaling.Client
	// env points keelson at moto, and its machines at the stand-ins.
	env []string

	// boot, if set, boots the machines in the place of Rig.Boot.
	boot func(types.Instance, []byte)

	ending   sync.Mutex
	services sync.Map // instance ID to *imdstest.Instance
	fronts   map[netip.AddrPort]*balancer.Balancer
}

func newAWSStandIn(t *testing.T, r *rehearsal.Rig) *awsStandIn {
	api := awstest.Start(t)
	w := &awsStandIn{
		Rig: r, t: t, api: api, ec2: ec2.NewFromConfig(api.Config()), elb: elb.NewFromConfig(api.Config()),
		scaling: autoscaling.NewFromConfig(api.Config()), fronts: map[netip.AddrPort]*balancer.Balancer{},
	}
	services := r.Serve("198.18.0.10:80", imdstest.Front{Caller: api.Caller, Next: http.HandlerFunc(w.plugVolumes)})
	metadata := r.Serve(rehearsal.MetadataAddress+":80", http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		if m := r.Caller(req); m != nil {
			w.metadata(m.Name).ServeHTTP(out, req)
		} else {
			http.Error(out, "not an instance", http.StatusForbidden)
		}
	}))
	w.env = append(api.Env(), platform.EndpointVar+"="+services, platform.MetadataVar+"="+metadata)
	return w
}

func awsMust[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (w *awsStandIn) metadata(id string) *imdstest.Instance {
	service, _ := w.services.Load(id)
	return service.(*imdstest.Instance)
}

// plugVolumes passes on a machine's call. If EC2 has moved a volume, the device follows.
func (w *awsStandIn) plugVolumes(out http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body) // The front has it in memory.
	req.Body = io.NopCloser(bytes.NewReader(body))
	call, _ := url.ParseQuery(string(body))
	action := call.Get("Action")
	if action != "AttachVolume" && action != "DetachVolume" {
		w.api.ServeHTTP(out, req)
		return
	}
	answer := httptest.NewRecorder()
	w.api.ServeHTTP(answer, req)
	if m, id := w.Machine(call.Get("InstanceId")), call.Get("VolumeId"); answer.Code == http.StatusOK && m != nil {
		link := "nvme-Amazon_Elastic_Block_Store_" + strings.ReplaceAll(id, "-", "")
		file, err := w.Disk(id, 2)
		if action == "AttachVolume" {
			w.powerOff(awsMust(w.ec2.DescribeInstances(req.Context(), nil)).Reservations)
			err = cmp.Or(err, m.Attach(link, file))
		} else {
			err = m.Detach(req.Context(), link)
		}
		if err != nil {
			w.t.Error(err)
		}
	}
	out.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(out)
}

// powerOff returns once no machine runs whose instance does not. moto frees an instance's volumes at once, and EC2 only then.
func (w *awsStandIn) powerOff(reservations []types.Reservation) {
	w.ending.Lock()
	defer w.ending.Unlock()
	for _, reservation := range reservations {
		for _, instance := range reservation.Instances {
			if m := control.Machine(instance); m.State != cloud.Running {
				awsMust(0, w.Terminate(m.ID))
			}
		}
	}
}

// sync makes the rig match moto. The firewall and the balancers are there before a new machine is.
func (w *awsStandIn) sync() {
	ctx := w.t.Context()
	subnets, members := map[string]netip.Prefix{}, map[string][]netip.Addr{}
	for _, subnet := range awsMust(w.ec2.DescribeSubnets(ctx, nil)).Subnets {
		subnets[*subnet.SubnetId] = netip.MustParsePrefix(*subnet.CidrBlock)
	}
	var fresh []types.Instance
	addresses := map[string]netip.Addr{}
	reservations := awsMust(w.ec2.DescribeInstances(ctx, nil)).Reservations
	w.powerOff(reservations)
	for _, reservation := range reservations {
		for _, instance := range reservation.Instances {
			m := control.Machine(instance)
			if m.State != cloud.Running {
				continue
			}
			w.Subnet(subnets[*instance.SubnetId])
			addresses[m.ID] = netip.MustParseAddr(m.Address)
			for _, group := range instance.SecurityGroups {
				members[*group.GroupId] = append(members[*group.GroupId], addresses[m.ID])
			}
			if w.Machine(m.ID) == nil {
				fresh = append(fresh, instance)
			}
		}
	}
	for i, lb := range awsMust(w.elb.DescribeLoadBalancers(ctx, nil)).LoadBalancers {
		// An internet-facing balancer's name leads outside the VPC. AWS keeps a subnet's first four addresses from instances.
		address := netip.AddrFrom4([4]byte{198, 51, 100, byte(10 + i)})
		if lb.Scheme == "internal" {
			address = subnets[*lb.AvailabilityZones[0].SubnetId].Addr().Next().Next()
		}
		w.Name(*lb.DNSName, address)
		for _, group := range lb.SecurityGroups {
			members[group] = append(members[group], address)
		}
		w.balance(lb.LoadBalancerArn, address, addresses)
	}
	awsMust(0, w.Firewall(w.rules(members)))
	for _, instance := range fresh {
		w.launch(instance)
	}
}

func (w *awsStandIn) balance(arn *string, address netip.Addr, instances map[string]netip.Addr) {
	ctx := w.t.Context()
	for _, listener := range awsMust(w.elb.DescribeListeners(ctx, &elb.DescribeListenersInput{LoadBalancerArn: arn})).Listeners {
		target := listener.DefaultActions[0].TargetGroupArn
		group := awsMust(w.elb.DescribeTargetGroups(ctx, &elb.DescribeTargetGroupsInput{TargetGroupArns: []string{*target}})).TargetGroups[0]
		front := netip.AddrPortFrom(address, uint16(*listener.Port))
		if w.fronts[front] == nil {
			check := "" // It only connects. So does the check of a port that will be led elsewhere.
			if group.HealthCheckProtocol == "HTTPS" && !strings.HasPrefix(*group.TargetGroupName, "kops-controller") {
				check = *group.HealthCheckPath
			}
			w.fronts[front] = awsMust(w.Balance(front, check))
		}
		var backends []netip.AddrPort
		for _, t := range awsMust(w.elb.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: target})).TargetHealthDescriptions {
			if instance, running := instances[*t.Target.Id]; running {
				backends = append(backends, netip.AddrPortFrom(instance, uint16(*group.Port)))
			}
		}
		w.fronts[front].Set(backends)
	}
}

// rules translates the inbound IPv4 rules of security groups, given each group's members.
func (w *awsStandIn) rules(members map[string][]netip.Addr) (rules []rehearsal.Rule) {
	for _, group := range awsMust(w.ec2.DescribeSecurityGroups(w.t.Context(), nil)).SecurityGroups {
		for _, permission := range group.IpPermissions {
			var sources []netip.Prefix
			for _, r := range permission.IpRanges {
				sources = append(sources, netip.MustParsePrefix(*r.CidrIp))
			}
			for _, pair := range permission.UserIdGroupPairs {
				for _, member := range members[*pair.GroupId] {
					sources = append(sources, netip.PrefixFrom(member, 32))
				}
			}
			for _, from := range sources {
				for _, to := range members[*group.GroupId] {
					rules = append(rules, rehearsal.Rule{
						From: from, To: to, Protocol: strings.TrimPrefix(*permission.IpProtocol, "-1"),
						FirstPort: int(aws.ToInt32(permission.FromPort)), LastPort: int(aws.ToInt32(permission.ToPort)),
					})
				}
			}
		}
	}
	return rules
}

// launch boots an instance from the user-data of its launch template.
func (w *awsStandIn) launch(instance types.Instance) {
	var group string
	for _, tag := range instance.Tags {
		if *tag.Key == "aws:autoscaling:groupName" {
			group = *tag.Value
		}
	}
	groups := awsMust(w.scaling.DescribeAutoScalingGroups(w.t.Context(), &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{group}}))
	used := groups.AutoScalingGroups[0].LaunchTemplate
	template := &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: used.LaunchTemplateId, Versions: []string{*used.Version}}
	data := awsMust(w.ec2.DescribeLaunchTemplateVersions(w.t.Context(), template)).LaunchTemplateVersions[0].LaunchTemplateData
	userData := awsMust(base64.StdEncoding.DecodeString(*data.UserData))
	m := control.Machine(instance)
	w.t.Logf("booting %s of %s at %s, with %d bytes of user-data", m.ID, m.Group, m.Address, len(userData))
	if len(userData) > 16<<10 {
		w.t.Fatal("EC2 would refuse that")
	}
	w.services.Store(m.ID, &imdstest.Instance{Machine: m, Role: path.Base(*instance.IamInstanceProfile.Arn), Credentials: w.api.Credentials(m.ID)})
	if w.boot != nil {
		w.boot(instance, userData)
		return
	}
	awsMust(w.Boot(m.ID, netip.MustParseAddr(m.Address), userData))
}
