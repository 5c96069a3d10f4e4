package awstest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/keelson/keelson/internal/cloud/aws/policy"
)

// Account is the ID of moto's account.
const Account = "123456789012"

// machine is an instance that has been given credentials.
type machine struct{ id, role string }

// Credentials returns those of an instance's role. Calls with them are held to the role's policies as they are then.
func (s *Server) Credentials(instanceID string) aws.Credentials {
	s.t.Helper()
	ctx := context.Background()
	listed, err := ec2.NewFromConfig(s.Config()).DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{instanceID}})
	if err != nil {
		s.t.Errorf("give credentials to %s: %v", instanceID, err)
		return aws.Credentials{}
	}
	name := path.Base(*listed.Reservations[0].Instances[0].IamInstanceProfile.Arn)
	profile, err := iam.NewFromConfig(s.Config()).GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &name})
	if err != nil || len(profile.InstanceProfile.Roles) == 0 {
		s.t.Errorf("the profile %s has no role: %v", name, err)
		return aws.Credentials{}
	}
	key := "ASIA" + strings.ToUpper(strings.TrimPrefix(instanceID, "i-"))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machines[key] = machine{instanceID, *profile.InstanceProfile.Roles[0].RoleName}
	return aws.Credentials{AccessKeyID: key, SecretAccessKey: secret, SessionToken: "session-of-" + instanceID}
}

// Caller returns whose an access key is, and its secret.
func (s *Server) Caller(accessKey string) (callerARN, secretKey string, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m, ok := s.machines[accessKey]; ok {
		return "arn:aws:sts::" + Account + ":assumed-role/" + m.role + "/" + m.id, secret, true
	}
	return "arn:aws:iam::" + Account + ":user/operator", secret, accessKey == operatorKey
}

// HoldOperatorTo limits the operator's calls to what a policy allows.
func (s *Server) HoldOperatorTo(document *policy.Document) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.operator = document
}

// Denied returns the calls that a policy did not allow.
func (s *Server) Denied() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.denied)
}

func (s *Server) authorize(c Call) *Refusal {
	s.mu.Lock()
	m, isMachine := s.machines[c.key]
	operator := s.operator
	s.mu.Unlock()
	var statements []policy.Statement
	var err error
	resources := []resource{{arn: "*"}}
	switch {
	case c.Action == "GetCallerIdentity", c.key == operatorKey && operator == nil:
		return nil
	case c.key == operatorKey:
		if statements = operator.Statement; c.Service == "s3" || c.Service == "ssm" {
			resources, err = s.resourcesOf(c)
		}
	case isMachine:
		if statements, err = s.statementsOf(m.role); err == nil {
			resources, err = s.resourcesOf(c)
			resources = withTagging(c, resources)
		}
	}
	for _, r := range resources {
		if action := c.Service + ":" + cmp.Or(r.action, c.Action); err == nil && !Allows(statements, action, r.arn, r.conditionKeys()) {
			err = fmt.Errorf("%s is not authorized to perform %s on %s", cmp.Or(m.role, c.key, "an unsigned call"), action, r.arn)
		}
	}
	if err == nil {
		return nil
	}
	// S3 names a bucket's region even as it refuses this, so it is how one who may not list finds the region.
	if c.Action != "ListBucket" || len(c.Params) > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.denied = append(s.denied, err.Error())
	}
	return &Refusal{Code: map[bool]string{true: "UnauthorizedOperation", false: "AccessDenied"}[c.Service == "ec2"], Message: err.Error(), status: http.StatusForbidden}
}

// statementsOf returns a role's inline statements.
func (s *Server) statementsOf(role string) (statements []policy.Statement, err error) {
	ctx, client := context.Background(), iam.NewFromConfig(s.Config())
	listed, err := client.ListRolePolicies(ctx, &iam.ListRolePoliciesInput{RoleName: &role})
	if err != nil {
		return nil, err
	}
	for _, name := range listed.PolicyNames {
		out, err := client.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &role, PolicyName: &name})
		if _, gone := errors.AsType[*iamtypes.NoSuchEntityException](err); gone {
			continue // It was deleted after the listing.
		} else if err != nil {
			return nil, err
		}
		var document policy.Document
		text, err := url.PathUnescape(*out.PolicyDocument)
		if err = cmp.Or(err, json.Unmarshal([]byte(text), &document)); err != nil {
			return nil, err
		}
		statements = append(statements, document.Statement...)
	}
	return statements, nil
}

// resource is what a call acts on.
type resource struct {
	arn  string
	tags map[string]string
	// action, if set, is checked in place of the call's own. keys holds the condition keys of the request.
	action string
	keys   map[string]string
}

func (s *Server) resourcesOf(c Call) (resources []resource, err error) {
	ctx, cfg := context.Background(), s.Config()
	cfg.Region = c.Region
	prefix := "arn:aws:" + c.Service + ":" + c.Region + ":" + Account + ":"
	group := c.Params.Get("AutoScalingGroupName")
	if c.Action == "TerminateInstanceInAutoScalingGroup" { // It is checked against the instance's group.
		out, err := autoscaling.NewFromConfig(cfg).DescribeAutoScalingInstances(ctx, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{c.Params.Get("InstanceId")}})
		if err != nil {
			return nil, err
		}
		for _, instance := range out.AutoScalingInstances {
			group = *instance.AutoScalingGroupName
		}
	}
	switch {
	case c.Service == "s3":
		return []resource{{arn: "arn:aws:s3:::" + c.path}}, nil
	case c.Service == "ssm":
		return []resource{{arn: "arn:aws:ssm:" + c.Region + "::parameter" + c.path}}, nil
	case c.Action == "GetInstanceProfile":
		return []resource{{arn: "arn:aws:iam::" + Account + ":instance-profile/" + c.Params.Get("InstanceProfileName")}}, nil
	case strings.HasPrefix(c.Action, "Describe"): // these take no resource
	case c.Service == "route53" && c.Action != "ListHostedZones":
		return []resource{{arn: "arn:aws:route53:::hostedzone/" + path.Base(path.Dir(c.path))}}, nil
	case c.Service == "elasticloadbalancing":
		r, err := balancerOf(ctx, cfg, c)
		return []resource{r}, err
	case c.Action == "CreateSecurityGroup":
		return []resource{{arn: prefix + "security-group/*"}, {arn: prefix + "vpc/" + c.Params.Get("VpcId")}}, nil
	case c.Service == "autoscaling" && group != "":
		r := resource{arn: prefix + "autoScalingGroup:0:autoScalingGroupName/" + group, tags: map[string]string{}}
		out, err := autoscaling.NewFromConfig(cfg).DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{group}})
		if err != nil {
			return nil, err
		}
		for _, g := range out.AutoScalingGroups {
			for _, tag := range g.Tags {
				r.tags[*tag.Key] = aws.ToString(tag.Value)
			}
		}
		return []resource{r}, nil
	case c.Service == "ec2":
		for param, kind := range map[string]string{"InstanceId": "instance/", "InstanceId.1": "instance/", "VolumeId": "volume/", "NetworkInterfaceId": "network-interface/", "GroupId": "security-group/"} {
			if id := c.Params.Get(param); id != "" {
				r := resource{arn: prefix + kind + id, tags: map[string]string{}}
				out, err := ec2.NewFromConfig(cfg).DescribeTags(ctx, &ec2.DescribeTagsInput{Filters: []ec2types.Filter{{Name: new("resource-id"), Values: []string{id}}}})
				if err != nil {
					return nil, err
				}
				for _, tag := range out.Tags {
					r.tags[*tag.Key] = aws.ToString(tag.Value)
				}
				resources = append(resources, r)
			}
		}
	}
	if len(resources) == 0 {
		resources = []resource{{arn: "*"}}
	}
	return resources, nil
}

// Allows evaluates statements for one action on one resource. keys holds the call's condition keys, such as aws:RequestTag/KEY.
func Allows(statements []policy.Statement, action, arn string, keys map[string]string) (allowed bool) {
	for _, s := range statements {
		if matches(s.Action, action) && matches(s.Resource, arn) && holds(s.Condition, keys) {
			if s.Effect != "Allow" {
				return false
			}
			allowed = true
		}
	}
	return allowed
}

func (r resource) conditionKeys() map[string]string {
	keys := map[string]string{}
	maps.Copy(keys, r.keys)
	for key, value := range r.tags {
		keys["aws:ResourceTag/"+key] = value
	}
	return keys
}

// holds knows three operators. Any other is taken to be false.
func holds(conditions map[string]map[string]policy.List, keys map[string]string) bool {
	for operator, tests := range conditions {
		for key, values := range tests {
			value, given := keys[key]
			switch {
			case operator == "Null" && slices.Contains(values, fmt.Sprint(!given)):
			case operator == "StringEquals" && given && slices.Contains(values, value):
			case operator == "StringLike" && given && matches(values, value):
			default:
				return false
			}
		}
	}
	return true
}

func matches(patterns []string, text string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if !strings.ContainsAny(pattern, "*?") {
			return pattern == text
		}
		return regexp.MustCompile("^" + strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern)) + "$").MatchString(text)
	})
}
