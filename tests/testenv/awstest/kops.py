"""What kOps reads back and moto does not keep. It runs in the scope of strict.py, after ipv6.py."""

import types

Subnet.private_dns_name_options_on_launch = {"HostnameType": "ip-name"}


@also("ec2", "ModifySubnetAttribute")
def _(request, call):
    subnet = request.ec2_backend.get_subnet(request._get_param("SubnetId"))
    for option, param in {
        "HostnameType": "PrivateDnsHostnameTypeOnLaunch",
        "EnableResourceNameDnsARecord": "EnableResourceNameDnsARecordOnLaunch.Value",
        "EnableResourceNameDnsAAAARecord": "EnableResourceNameDnsAAAARecordOnLaunch.Value",
    }.items():
        if (value := request._get_param(param)) is not None:
            subnet.private_dns_name_options_on_launch = {**subnet.private_dns_name_options_on_launch, option: value}
    return call()


# AWS takes two hyphens in a row in a target group's name, and kOps makes such names.
elbv2.re = types.SimpleNamespace(**{**vars(re), "match": lambda pattern, text: re.match(pattern.replace("(?!.*--)", ""), text)})
