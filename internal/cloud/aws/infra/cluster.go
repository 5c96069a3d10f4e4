package infra

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/aws/platform"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	s3store "github.com/keelson/keelson/internal/stored/store/s3"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/pkg/spec"
)

// cluster is one cluster's part of an AWS account.
type cluster struct {
	ref               cloud.Ref
	spec              *spec.ClusterSpec
	region, partition string

	ec2         *ec2.Client
	autoscaling *autoscaling.Client
	elb         *elb.Client
	classic     *classic.Client
	iam         *iam.Client
	route53     *route53.Client
	ssm         *ssm.Client
	sts         *sts.Client
	quotas      *servicequotas.Client
	queues      *sqs.Client
	events      *eventbridge.Client

	// chosen maps the ID of each resource to the cloud's ID of what this process took for it.
	chosen sync.Map
	// built is the latest that Resources used.
	built atomic.Pointer[builder]
	// These do not change while a command runs.
	accounts     memo[string]
	images       memo[ec2types.Image]
	machineTypes memo[[]ec2types.InstanceTypeInfo]
	buckets      memo[bucket]
}

// Connect implements cloud.Provider. Credentials and endpoints are the SDK's usual ones; the region is that of the zones.
func (*Provider) Connect(ctx context.Context, ref cloud.Ref) (cloud.Infra, error) {
	if ref.Progress == nil {
		ref.Progress = io.Discard
	}
	c := &cluster{ref: ref, spec: &ref.Spec.Spec, region: regionOf(&ref.Spec.Spec)}
	c.partition = names.Partition(c.region)
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(c.region), config.WithRetryer(retryer),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(2*time.Minute)))
	if err != nil {
		return nil, fmt.Errorf("read the AWS settings: %w", err)
	}
	c.ec2, c.autoscaling, c.elb, c.iam = ec2.NewFromConfig(cfg), autoscaling.NewFromConfig(cfg), elb.NewFromConfig(cfg), iam.NewFromConfig(cfg)
	c.classic, c.route53, c.ssm, c.sts = classic.NewFromConfig(cfg), route53.NewFromConfig(cfg), ssm.NewFromConfig(cfg), sts.NewFromConfig(cfg)
	c.quotas, c.queues, c.events = servicequotas.NewFromConfig(cfg), sqs.NewFromConfig(cfg), eventbridge.NewFromConfig(cfg)
	return c, nil
}

// retryer tries for about half a minute. It has no budget, which a large cluster's first throttling would use up.
func retryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.RateLimiter = 12, ratelimit.None
		o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
			return wait.Jitter(wait.Backoff{Min: 50 * time.Millisecond, Max: 8 * time.Second}.Doubled(attempt), 0.5, 1), nil
		})
	})
}

// memo remembers answers by key.
type memo[T any] struct {
	mu     sync.Mutex
	values map[string]T
}

func (m *memo[T]) get(key string, ask func() (T, error)) (T, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if v, ok := m.values[key]; ok {
		return v, nil
	}
	v, err := ask()
	if err == nil {
		if m.values == nil {
			m.values = map[string]T{}
		}
		m.values[key] = v
	}
	return v, brief(err)
}

func (c *cluster) account(ctx context.Context) (string, error) {
	return c.accounts.get("", func() (string, error) {
		caller, err := c.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
		return val(val(caller).Account), err
	})
}

// bucket is a place in S3, with a client for its region.
type bucket struct {
	s3store.Location
	client *s3.Client
}

func (c *cluster) bucket(ctx context.Context, url string) (bucket, error) {
	return c.buckets.get(url, func() (b bucket, err error) {
		b.client, b.Location, err = s3store.Locate(ctx, url)
		return b, err
	})
}

func (c *cluster) stateBucket(ctx context.Context) (bucket, error) {
	if !strings.HasPrefix(c.ref.StoreURL, "s3://") {
		return bucket{}, fmt.Errorf("machines on AWS cannot read the state store at %s: use --state s3://BUCKET", c.ref.StoreURL)
	}
	return c.bucket(ctx, c.ref.StoreURL)
}

// Platform implements cloud.Infra.
func (c *cluster) Platform(ctx context.Context) (cloud.Platform, error) {
	stored, err := c.stateBucket(ctx)
	if err != nil {
		return cloud.Platform{}, err
	}
	in := platform.Input{
		Cluster: c.ref.Spec, UID: c.ref.UID, Region: c.region, Partition: c.partition,
		StoreURL: c.ref.StoreURL, BucketRegion: stored.Region, Tags: c.spec.CloudLabels, Pins: c.ref.Pins,
	}
	if in.Issuer, err = c.issuer(ctx); err != nil {
		return cloud.Platform{}, err
	}
	account, err := c.account(ctx)
	if err != nil {
		return cloud.Platform{}, err
	}
	in.RoleARN = func(namespace, name string) string {
		return "arn:" + c.partition + ":iam::" + account + ":role/" + c.accountRoleName(namespace, name)
	}
	return platform.Describe(in)
}

// Capabilities implements cloud.Infra.
func (c *cluster) Capabilities() cloud.Capabilities {
	return cloud.Capabilities{Exposure: c.exposure, Unwanted: c.unwanted, PublishKeys: c.publishKeys, SSHUser: c.sshUser, Bastion: c.bastionName, Balancer: c, Adopter: c, Preflight: c.preflight}
}

// Outputs implements cloud.Infra.
func (c *cluster) Outputs(ctx context.Context) (out cloud.Outputs, err error) {
	balancers, err := made(ctx, c, c.balancerKind())
	if err != nil {
		return out, brief(err)
	}
	if inner := balancers[innerBalancer]; len(inner) > 0 {
		out.Internal = val(inner[0].item.DNSName)
		if out.Network, err = c.vpcRanges(ctx, val(inner[0].item.VpcId)); err != nil {
			return out, brief(err)
		}
	}
	if outer := balancers[outerBalancer(c.spec)]; len(outer) > 0 {
		port := nodeconfig.APIPort
		if c.spec.API.LoadBalancer.SSLCertificate != "" {
			port = passthroughPort
		}
		out.API = fmt.Sprintf("%s:%d", val(outer[0].item.DNSName), port)
		out.Protokube = fmt.Sprintf("%s:%d", val(outer[0].item.DNSName), nodeconfig.ProtokubePort)
	}
	volumes, err := made(ctx, c, c.volumeKind())
	for _, key := range slices.Sorted(maps.Keys(volumes)) {
		v := volumes[key][0]
		out.Volumes = append(out.Volumes, cloud.Volume{ID: v.id, Etcd: v.tags[names.TagEtcd], Member: v.tags[names.TagMember]})
	}
	return out, brief(err)
}
