"""Runs moto on a free loopback port, which it prints, until its input ends.

The first half fills moto's gaps, where AWS is documented to do otherwise. The second half
makes the refusals that AWS makes and moto does not.
"""

import copy
import functools
import json
import logging
import os
import re
import sys
import threading

from moto.autoscaling import models as autoscaling
from moto.core import responses
from moto.core.responses import ActionResult, EmptyResult
from moto.core.utils import camelcase_to_underscores
from moto.ec2 import models as ec2
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models.core import TaggedEC2Resource
from moto.ec2.models.instance_types import InstanceTypeBackend
from moto.ec2.models.launch_templates import LaunchTemplate
from moto.ec2.models.security_groups import SecurityGroupRule
from moto.ec2.models.subnets import Subnet
from moto.ec2.utils import EC2_PREFIX_TO_RESOURCE, get_prefix, parse_user_data
from moto.elb import models as elb
from moto.elbv2 import models as elbv2
from moto.iam.models import iam_backends
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

HOOKS = {}


def hook(service, *actions):
    """Puts a function of (request, moto's own handler) in the place of actions."""

    def register(function):
        for action in actions:
            HOOKS[service, camelcase_to_underscores(action)] = function

    return register


def refuse(code, message):
    raise EC2ClientError(code, message)  # it is written in the protocol of whichever service was called


def call_action(request, call=responses.BaseResponse.call_action):
    action = camelcase_to_underscores(request._get_action() or "")
    if function := HOOKS.get((request.service_name, action)):
        setattr(request, action, functools.partial(function, request, getattr(request, action, None)))
    return call(request)


responses.BaseResponse.call_action = call_action
responses.method_names_from_class = functools.cache(
    lambda cls, names=responses.method_names_from_class: {*names(cls), *(action for _, action in HOOKS)}
)


def compute(request):
    return ec2.ec2_backends[request.current_account][request.region]


def group_of(request):
    name = request._get_param("AutoScalingGroupName")
    return request.autoscaling_backend.autoscaling_groups.get(name) or refuse("ValidationError", f"AutoScalingGroup name not found - {name}")


# Gaps.


@hook("ssm", "GetParameter")
def _(request, call):
    if match := re.fullmatch(r"/aws/service/canonical/ubuntu/.*/(amd64|arm64)/.*/ami-id", request._get_param("Name")):
        return ActionResult({"Parameter": {"Name": match[0], "Type": "String", "Value": os.environ["IMAGE_" + match[1]]}})
    return call()


for known in list(InstanceTypeBackend.instance_types):
    if known["InstanceType"].startswith("c7a."):  # c8a is newer than moto's list
        newer = copy.copy(known)
        newer["InstanceType"] = known["InstanceType"].replace("c7a", "c8a")
        InstanceTypeBackend.instance_types.append(newer)


@hook("ec2", "DescribeInstanceTypeOfferings")
def _(request, call):
    """A type that moto knows, and has in no zone of the region, is newer than its list of offerings. It is in all."""
    result, backend = call(), request.ec2_backend
    offered = result.result["InstanceTypeOfferings"]
    known = {t["InstanceType"] for t in InstanceTypeBackend.instance_types}
    for name in known & set(request._filters_from_querystring()["instance-type"]) - {o["InstanceType"] for o in offered}:
        offered += [{"InstanceType": name, "Location": zone.name} for zone in backend.describe_availability_zones()]
    return result


Subnet.ipv6_cidr_block_association_set = property(
    lambda subnet: [
        {**a, "ipv6CidrBlockState": {"state": a["ipv6CidrBlockState"]["State"]}} for a in subnet.ipv6_cidr_block_associations.values()
    ]
)


def own_tags(resource):
    """Moto reads all tags in the region to find those of one resource, so that a listing of 500 machines takes it seconds."""
    if not resource.id:
        return []
    return [
        {"resource_id": resource.id, "key": key, "value": value, "resource_type": EC2_PREFIX_TO_RESOURCE.get(get_prefix(resource.id), "")}
        for key, value in resource.ec2_backend.tags.get(resource.id, {}).items()
    ]


TaggedEC2Resource.get_tags = own_tags


@hook("ec2", "AssociateVpcCidrBlock")
def _(request, call):
    """The account's quota of IPv4 ranges in a VPC is the highest that AWS grants. Moto knows only the default, 5."""
    vpc = request.ec2_backend.get_vpc(request._get_param("VpcId"))
    if not request._get_param("CidrBlock") or len(vpc.get_cidr_block_association_set()) >= 50:
        return call()
    earlier, vpc._cidr_block_association_set = vpc._cidr_block_association_set, {}
    try:
        return call()
    finally:
        vpc._cidr_block_association_set = earlier | vpc._cidr_block_association_set


@hook("ec2", "CreateDhcpOptions")
def _(request, call):
    result = call()
    list(request.ec2_backend.dhcp_options_sets.values())[-1].add_tags(request._parse_tag_specification().get("dhcp-options", {}))
    return result


def new_rule(rule, ec2_backend, ip_protocol, group_id, from_port, to_port, *args, call=SecurityGroupRule.__init__, **kwargs):
    """Protocols such as IP in IP have no ports."""
    call(rule, ec2_backend, ip_protocol, group_id, -1 if from_port is None else from_port, -1 if to_port is None else to_port, *args, **kwargs)


SecurityGroupRule.__init__ = new_rule
LaunchTemplate.tags = property(lambda template: template.get_tags(), lambda template, at_creation: None)


@hook("ec2", "CreateLaunchTemplate", "CreateLaunchTemplateVersion")
def _(request, call):
    user_data = parse_user_data(request._get_param("LaunchTemplateData.UserData"))
    if user_data and len(request._get_param("LaunchTemplateData.UserData")) * 3 // 4 > 16384 + 2:
        refuse("InvalidUserData.Malformed", "User data is limited to 16384 bytes.")
    name = request._get_param("LaunchTemplateName")
    if name is not None and not re.fullmatch(r"[\w().\-/]{3,128}", name):
        refuse("InvalidLaunchTemplateName.MalformedException", f"The launch template name {name} is not valid.")
    result = call()
    backend = request.ec2_backend
    template = backend.get_launch_template_by_name(name) if name else backend.get_launch_template(request._get_param("LaunchTemplateId"))
    data = template.latest_version().data
    data["UserData"] = user_data
    data["TagSpecifications"] = [s for s in data.get("TagSpecifications", []) if s["ResourceType"] != "launch-template"]
    return result


def launch(group, count, tags):
    """Spreads instances over the subnets, and gives them all that the template's version says."""
    if "awstest/launch-error" in {t["Key"] for t in group.tags}:
        return
    backend, subnets = group.ec2_backend, group.vpc_zone_identifier.split(",")
    version = group.ec2_launch_template.get_version(group.launch_template_version)
    data, interface = version.data, version.data["NetworkInterfaces"][0]
    by_type = {s["ResourceType"]: {t["Key"]: t.get("Value", "") for t in s["Tags"]} for s in data["TagSpecifications"]}
    # The account's default is to put tags in instance metadata, unless kOps has made the template: it could not run in such a one.
    default = "disabled" if "KubernetesCluster" in by_type["instance"] and "keelson.dev/fingerprint" not in by_type["instance"] else "enabled"
    odd = [key for key in by_type["instance"] if not re.fullmatch(r"[\w+=,.:@-]+", key)]
    if odd and data.get("MetadataOptions", {}).get("InstanceMetadataTags", default) == "enabled":
        group.launch_error = f"'{odd[0]}' is not a valid tag key. Launching EC2 instance failed."
        return
    for _ in range(count):
        subnet = min(subnets, key=lambda s: sum(state.instance.subnet_id == s for state in group.instance_states))
        instance = backend.run_instances(
            version.image_id, 1, version.user_data, [], security_group_ids=interface["Groups"], instance_type=version.instance_type,
            is_instance_type_default=True, subnet_id=subnet, associate_public_ip=interface.get("AssociatePublicIpAddress"),
            key_name=data.get("KeyName"), metadata_options=data.get("MetadataOptions", {}), region_name=backend.region_name,
            block_device_mappings=data["BlockDeviceMappings"],
            tags={"instance": {**tags, **by_type["instance"], autoscaling.ASG_NAME_TAG: group.name}, "volume": by_type.get("volume", {})},
        ).instances[0]  # fmt: skip
        backend.associate_iam_instance_profile(instance.id, data["IamInstanceProfile"]["Name"])
        for nic in instance.nics.values():
            nic.delete_on_termination = True
        instance.autoscaling_group = group
        group.instance_states.append(autoscaling.InstanceState(instance, protected_from_scale_in=group.new_instances_protected_from_scale_in))


autoscaling.FakeAutoScalingGroup.replace_autoscaling_group_instances = launch


@hook("ec2", "TerminateInstances")
def _(request, call):
    if all(request.ec2_backend.get_instance(i).state == "terminated" for i in request._get_param("InstanceIds")):
        return EmptyResult()
    return call()


@hook("ec2", "DescribeInstanceTopology")
def _(request, call):
    return ActionResult({"Instances": []})  # as for all but the largest machine types


@hook("ec2", "DescribeVolumes")
def _(request, call):
    def tell(match):
        device = request.ec2_backend.get_instance(match[2]).block_device_mapping[match[3]]
        return match[1] + str(bool(device.delete_on_termination)).lower()

    return re.sub(r"(<instanceId>(.*?)<.*?<device>(.*?)<.*?<deleteOnTermination>)false", tell, call(), flags=re.DOTALL)


autoscaling.FakeAutoScalingGroup.launch_template = property(
    lambda group, read=autoscaling.FakeAutoScalingGroup.launch_template.fget: None if group.mixed_instances_policy else read(group)
)


@hook("autoscaling", "DescribeAutoScalingGroups")
def _(request, call):
    result = call()
    if request._get_bool_param("IncludeInstances", True) is False:
        groups = result.result["AutoScalingGroups"] = [copy.copy(g) for g in result.result["AutoScalingGroups"]]
        for group in groups:
            group.instance_states = []
    return result


@hook("autoscaling", "DescribeScalingActivities")
def _(request, call):
    failed = {"Description": "Launching a new EC2 instance.  Status Reason: ", "StatusCode": "Failed", "StartTime": "2026-01-01T00:00:00Z"}
    group = group_of(request)
    errors = [t["Value"] for t in group.tags if t["Key"] == "awstest/launch-error"] + [getattr(group, "launch_error", None)]
    return ActionResult({"Activities": [{**failed, "StatusMessage": error} for error in errors if error]})


@hook("autoscaling", "CompleteLifecycleAction", "RecordLifecycleActionHeartbeat")
def _(request, call):
    hooks = request.autoscaling_backend.describe_lifecycle_hooks(group_of(request).name)
    if request._get_param("LifecycleHookName") not in [h.name for h in hooks]:
        refuse("ValidationError", "No active Lifecycle Action found")
    return EmptyResult()


@hook("iam", "AddClientIDToOpenIDConnectProvider", "RemoveClientIDFromOpenIDConnectProvider")
def _(request, call):
    audiences = request.backend.get_open_id_connect_provider(request._get_param("OpenIDConnectProviderArn")).client_id_list
    (audiences.append if request._get_action().startswith("Add") else audiences.remove)(request._get_param("ClientID"))
    return EmptyResult()


elbv2.register_certificate = lambda **_: None  # any ARN will do

TOKENS = {}


@hook("ec2", "CreateVolume", "CreateNatGateway")
def _(request, call):
    backend, token = request.ec2_backend, request._get_param("ClientToken")
    things = backend.volumes if request._get_action() == "CreateVolume" else backend.nat_gateways
    if (backend, token) in TOKENS:
        made, result = TOKENS[backend, token]
        if made not in things or getattr(things[made], "state", "") == "deleted":
            refuse("IdempotentParameterMismatch", "The client token has been used for a resource that is deleted.")
        return result
    before, result = set(things), call()
    TOKENS[backend, token] = (set(things) - before).pop(), result
    return result


# Balancers take a delay to be provisioned, to register a target and to drain one, on a clock that only a test moves.

CLOCK = {"now": 0, "delay": 0}
CHANGES = {}  # (target group or classic balancer, instance) to (whether it is registered, since when)


def passage(holder, registered):
    """Notes who has come and gone. Returns the instances that are still being registered, and those still being drained."""
    for instance in {*registered, *(i for h, i in CHANGES if h is holder)}:
        if CHANGES.get((holder, instance), (False,))[0] != (instance in registered):
            CHANGES[holder, instance] = instance in registered, CLOCK["now"]
    recent = {i: joined for (h, i), (joined, since) in CHANGES.items() if h is holder and CLOCK["now"] - since < CLOCK["delay"]}
    return [i for i in recent if recent[i]], [i for i in recent if not recent[i]]


def move_clock(query):
    for balancers in elbv2.elbv2_backends.values():
        for backend in balancers.values():
            for group in backend.target_groups.values():
                passage(group, group.targets)
    for balancers in elb.elb_backends.values():
        for backend in balancers.values():
            for balancer in backend.load_balancers.values():
                passage(balancer, balancer.instance_ids)
    name, value = query.split("=")
    CLOCK.update({"now": CLOCK["now"] + float(value)} if name == "pass" else {name: float(value)})


def activate(balancer, call=elbv2.FakeLoadBalancer.activate):
    if CLOCK["now"] - vars(balancer).setdefault("first_seen", CLOCK["now"]) >= CLOCK["delay"]:
        call(balancer)


elbv2.FakeLoadBalancer.activate = activate


def target_health(backend, arn, targets, call=elbv2.ELBv2Backend.describe_target_health):
    listed, group = call(backend, arn, targets), backend.target_groups[arn]
    coming, going = passage(group, group.targets)
    for health in listed:
        if health.instance_id in coming:
            health.status, health.reason = "initial", "Elb.RegistrationInProgress"
    return listed + [elbv2.FakeHealthStatus(i, group.port, group.health_check_port, "draining", "Target.DeregistrationInProgress") for i in going if not targets]


elbv2.ELBv2Backend.describe_target_health = target_health


@hook("elb", "CreateLoadBalancer")
def _(request, call):
    result = call()
    request.elb_backend.configure_health_check(request._get_param("LoadBalancerName"), 5, 10, 2, 30, "TCP:80")  # AWS' default
    return result


@hook("elb", "DescribeInstanceHealth")
def _(request, call):
    result, balancer = call(), request.elb_backend.get_load_balancer(request._get_param("LoadBalancerName"))
    coming, going = passage(balancer, balancer.instance_ids)
    for state in result.result["InstanceStates"]:
        if state["InstanceId"] in coming:
            state.update(State="OutOfService", ReasonCode="ELB", Description="Instance registration is still in progress.")
    result.result["InstanceStates"] += [{"InstanceId": i, "State": "InService", "Description": "Instance deregistration currently in progress."} for i in going]
    return result


def register_new_instances(backend, name):
    """A group registers each instance once. Moto does it again at every change, and forgets the classic balancers at some."""
    group = backend.autoscaling_groups[name]
    live, done = {state.instance.id for state in group.instance_states}, vars(group).setdefault("registered", set())
    for holder in [*(group.target_group_arns or []), *(group.load_balancer_names or [])]:
        fresh = sorted(i for i in live if (holder, i) not in done)
        done.update((holder, i) for i in fresh)
        if holder.startswith("arn:"):
            backend.elbv2_backend.register_targets(holder, [{"Id": i} for i in fresh])
        elif holder in backend.elb_backend.load_balancers:
            backend.elb_backend.register_instances(holder, fresh)
            if not live:
                backend.elb_backend.deregister_instances(holder, [i for h, i in done if h == holder])


autoscaling.AutoScalingBackend.update_attached_target_groups = autoscaling.AutoScalingBackend.update_attached_elbs = register_new_instances


@hook("autoscaling", "DetachLoadBalancers", "DetachLoadBalancerTargetGroups")
def _(request, call):
    group, backend = group_of(request), request.autoscaling_backend
    for holder in request._get_param("TargetGroupARNs") or request._get_param("LoadBalancerNames"):
        members = [i for h, i in group.registered if h == holder]
        group.registered -= {(holder, i) for i in members}
        if target_group := backend.elbv2_backend.target_groups.get(holder):
            target_group.deregister([{"Id": i} for i in members if i in target_group.targets])
        elif holder in backend.elb_backend.load_balancers:
            backend.elb_backend.deregister_instances(holder, members)
        group.target_group_arns = [h for h in group.target_group_arns if h != holder]
        group.load_balancer_names = [h for h in group.load_balancer_names if h != holder]
    return EmptyResult()


# Refusals.


def check_counts(low, count, high):
    if not low <= count <= high:
        refuse("ValidationError", f"Desired capacity:{count} must be between the specified min size:{low} and max size:{high}")


def keep_unread(request, group):
    if (seconds := request._get_int_param("MaxInstanceLifetime")) is not None:
        group.max_instance_lifetime = seconds or None
    group.capacity_rebalance = request._get_bool_param("CapacityRebalance", group.capacity_rebalance)


@hook("autoscaling", "CreateAutoScalingGroup")
def _(request, call):
    name = request._get_param("AutoScalingGroupName")
    if name in request.autoscaling_backend.autoscaling_groups:
        refuse("AlreadyExists", f"AutoScalingGroup by this name already exists - {name}")
    low = request._get_int_param("MinSize")
    check_counts(low, request._get_int_param("DesiredCapacity", low), request._get_int_param("MaxSize"))
    result = call()
    keep_unread(request, group_of(request))
    return result


@hook("autoscaling", "UpdateAutoScalingGroup")
def _(request, call):
    group = group_of(request)
    low, high = request._get_int_param("MinSize", group.min_size), request._get_int_param("MaxSize", group.max_size)
    check_counts(low, request._get_int_param("DesiredCapacity", low), high)
    mix = group.mixed_instances_policy
    result = call()
    if not request._get_param("LaunchTemplate") and not request._get_param("MixedInstancesPolicy"):
        group.mixed_instances_policy = mix
    keep_unread(request, group)
    return result


def rebalance(group):
    """A group whose zones differ by two machines replaces one of the fullest."""
    subnets = [[s.instance.id for s in group.instance_states if s.instance.subnet_id == subnet] for subnet in group.vpc_zone_identifier.split(",")]
    if max(map(len, subnets)) - min(map(len, subnets)) > 1 and "AZRebalance" not in group._suspended_processes:
        group.autoscaling_backend.terminate_instance(max(subnets, key=len)[0], False)


@hook("autoscaling", "TerminateInstanceInAutoScalingGroup")
def _(request, call):
    for state in request.autoscaling_backend.describe_auto_scaling_instances([request._get_param("InstanceId")]):
        group = state.instance.autoscaling_group
        if request._get_bool_param("ShouldDecrementDesiredCapacity") and group.desired_capacity <= group.min_size:
            refuse("ValidationError", "Terminating instance without replacement will violate group's min size constraint.")
        result = call()
        rebalance(group)
        return result
    refuse("ValidationError", "Instance Id not found - No managed instance found")


@hook("autoscaling", "DeleteAutoScalingGroup")
def _(request, call):
    group = group_of(request)
    if group.instance_states and not request._get_bool_param("ForceDelete"):
        refuse("ResourceInUse", "You cannot delete an AutoScalingGroup while there are instances still in the group.")
    for state in group.instance_states:
        state.protected_from_scale_in = False
    for held in request.autoscaling_backend.describe_lifecycle_hooks(group.name):
        request.autoscaling_backend.delete_lifecycle_hook(group.name, held.name)
    return call()


@hook("ec2", "AttachVolume")
def _(request, call):
    volume = request.ec2_backend.get_volume(request._get_param("VolumeId"))
    instance = request.ec2_backend.get_instance(request._get_param("InstanceId"))
    if volume.attachment:
        refuse("VolumeInUse", f"{volume.id} is already attached to an instance")
    if volume.zone.name != instance._placement.zone:
        refuse("InvalidVolume.ZoneMismatch", f"The volume '{volume.id}' is not in the same availability zone as instance '{instance.id}'")
    if request._get_param("Device") in instance.block_device_mapping:
        refuse("InvalidParameterValue", f"Attachment point {request._get_param('Device')} is already in use")
    return call()


@hook("ec2", "ModifyVolume")
def _(request, call):
    volume = request.ec2_backend.get_volume(request._get_param("VolumeId"))
    if request._get_int_param("Size", volume.size) < int(volume.size):
        refuse("InvalidParameterValue", "New size cannot be smaller than existing size")
    return call()


@hook("elbv2", "CreateLoadBalancer")
def _(request, call):
    name, backend = request._get_param("Name"), compute(request)
    if not re.fullmatch(r"(?!internal-)[a-zA-Z0-9]([a-zA-Z0-9-]{0,30}[a-zA-Z0-9])?", name):
        refuse("ValidationError", f"The load balancer name '{name}' is not valid")
    subnets = [backend.get_subnet(s) for s in request._get_param("Subnets") or [m["SubnetId"] for m in request._get_param("SubnetMappings")]]
    if len({s.availability_zone for s in subnets}) < len(subnets):
        refuse("InvalidConfigurationRequest", "A load balancer cannot be attached to multiple subnets in the same Availability Zone")
    public = request._get_param("Scheme") != "internal"
    if public and not any(g.vpc and g.vpc.id == subnets[0].vpc_id for g in backend.internet_gateways.values()):
        refuse("InvalidSubnet", f"VPC {subnets[0].vpc_id} has no internet gateway")
    result = call()
    for subnet in subnets:
        nic = backend.create_network_interface(subnet, None, group_ids=request._get_param("SecurityGroups"), description=f"ELB net/{name}/0")
        nic.requester_managed, nic.faces_internet = True, public
    return result


def interfaces_of(backend, name):
    return [nic for nic in backend.enis.values() if nic.description == f"ELB net/{name}/0"]


@hook("elbv2", "SetSecurityGroups")
def _(request, call):
    balancer, backend = request.elbv2_backend.load_balancers[request._get_param("LoadBalancerArn")], compute(request)
    for nic in interfaces_of(backend, balancer.name):
        nic._group_set = [backend.get_security_group_from_id(g) for g in request._get_param("SecurityGroups")]
    return call()


@hook("elbv2", "DeleteLoadBalancer")
def _(request, call):
    if balancer := request.elbv2_backend.load_balancers.get(request._get_param("LoadBalancerArn")):
        for nic in interfaces_of(compute(request), balancer.name):
            nic.lingers = True
    return call()


@hook("ec2", "DeleteNatGateway")
def _(request, call):
    gateway = request.ec2_backend.nat_gateways.get(request._get_param("NatGatewayId")) or refuse("NatGatewayNotFound", "The NAT gateway was not found")
    request.ec2_backend.enis.pop(gateway._eni.id, None)
    for address in request.ec2_backend.addresses:
        if address.eni is gateway._eni:
            address.eni = address.association_id = None
    return call()


def check_unused(backend, what, uses):
    """Refuses while an interface uses something. A deleted balancer's interface goes after it has been in the way once."""
    users = [nic for nic in backend.enis.values() if uses(nic)]
    for nic in users:
        if getattr(nic, "lingers", False):
            del backend.enis[nic.id]
    if users:
        refuse("DependencyViolation", f"resource {what} has a dependent object")


@hook("ec2", "DeleteSubnet")
def _(request, call):
    subnet = request._get_param("SubnetId")
    check_unused(request.ec2_backend, subnet, lambda nic: nic.subnet.id == subnet)
    return call()


@hook("ec2", "DeleteSecurityGroup")
def _(request, call):
    group = request._get_param("GroupId")
    check_unused(request.ec2_backend, group, lambda nic: group in [g.id for g in nic.group_set])
    for other in request.ec2_backend.describe_security_groups():
        if other.id != group and any(rule.source_group.get("GroupId") == group for rule in other.ingress_rules + other.egress_rules):
            refuse("DependencyViolation", f"resource {group} has a dependent object")
    return call()


@hook("ec2", "DetachInternetGateway")
def _(request, call):
    vpc = request._get_param("VpcId")
    check_unused(request.ec2_backend, vpc, lambda nic: nic.subnet.vpc_id == vpc and (nic.public_ip or getattr(nic, "faces_internet", False)))
    return call()


@hook("ec2", "DeleteVpc")
def _(request, call):
    vpc = request._get_param("VpcId")
    if any(g.vpc_id == vpc and g.name != "default" for g in request.ec2_backend.describe_security_groups()):
        refuse("DependencyViolation", f"The vpc '{vpc}' has dependencies and cannot be deleted.")
    return call()


@hook("ec2", "ReleaseAddress")
def _(request, call):
    address = request._get_param("AllocationId")
    for gateway in request.ec2_backend.nat_gateways.values():
        if gateway.state != "deleted" and any(a.get("allocationId") == address for a in gateway.address_set):
            refuse("InvalidIPAddress.InUse", f"Address {address} is in use.")
    return call()


@hook("iam", "CreateRole")
def _(request, call):
    if not re.fullmatch(r"[\w+=,.@-]{1,64}", request._get_param("RoleName")):
        refuse("ValidationError", "The specified value for roleName is invalid.")
    if len(json.dumps(json.loads(request._get_param("AssumeRolePolicyDocument")), separators=(",", ":"))) > 2048:
        refuse("LimitExceeded", "Cannot exceed quota for ACLSizePerRole: 2048")
    return call()


@hook("iam", "PutRolePolicy")
def _(request, call):
    role = iam_backends[request.current_account][request.partition].get_role(request._get_param("RoleName"))
    policies = {**role.policies, request._get_param("PolicyName"): request._get_param("PolicyDocument")}
    if sum(len(re.sub(r"\s", "", text)) for text in policies.values()) > 10240:
        refuse("LimitExceeded", f"Maximum policy size of 10240 bytes exceeded for role {role.name}")
    return call()


def main():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto, storage, rest = DomainDispatcherApplication(create_backend_app), threading.Lock(), threading.Lock()

    def one_at_a_time(environ, respond):
        if environ["PATH_INFO"] == "/awstest":
            with rest:
                move_clock(environ["QUERY_STRING"])
            respond("200 OK", [])
            return []
        # S3 does not wait for the others: a lock in the store would run out while moto ends a large group.
        with storage if "/s3/aws4_request" in environ.get("HTTP_AUTHORIZATION", "") else rest:
            return moto(environ, respond)

    server = make_server("127.0.0.1", 0, one_at_a_time, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdin.read()
    os._exit(0)
