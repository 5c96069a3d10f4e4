package infra

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keelson/keelson/internal/cloud"
)

func (p preflight) bucketChecks() []cloud.Check {
	if !strings.HasPrefix(p.ref.StoreURL, "s3://") {
		return []cloud.Check{{Name: "bucket", Run: func(_ context.Context, findings *cloud.Findings) error {
			findings.Add(cloud.Failed, "machines on AWS cannot read the state store at "+p.ref.StoreURL, "use --state s3://BUCKET")
			return nil
		}}}
	}
	of := func(url, needs string, check func(context.Context, bucket, *cloud.Findings) error) cloud.Check {
		return cloud.Check{Name: "bucket", Needs: needs, Run: func(ctx context.Context, findings *cloud.Findings) error {
			b, err := p.bucket(ctx, url)
			if err != nil {
				return err
			}
			return check(ctx, b, findings)
		}}
	}
	checks := []cloud.Check{
		of(p.ref.StoreURL, "s3:GetBucketPolicyStatus", checkPrivate),
		of(p.ref.StoreURL, "s3:GetLifecycleConfiguration", checkExpiry),
		of(p.ref.StoreURL, "s3:GetBucketVersioning and s3:GetLifecycleConfiguration", checkVersions),
		of(p.ref.StoreURL, "s3:GetEncryptionConfiguration", checkBucketKey),
	}
	if url := val(p.spec.ServiceAccountIssuerDiscovery).DiscoveryStore; strings.HasPrefix(url, "s3://") {
		checks = append(checks, of(url, "s3:GetBucketPolicyStatus, s3:GetBucketPublicAccessBlock and s3:GetBucketOwnershipControls", checkPublishable))
	}
	return checks
}

// hasPublicPolicy reports whether the bucket's policy gives anyone some right.
func (b bucket) hasPublicPolicy(ctx context.Context) (bool, error) {
	status, err := b.client.GetBucketPolicyStatus(ctx, &s3.GetBucketPolicyStatusInput{Bucket: &b.Bucket})
	if code(err) == "NoSuchBucketPolicy" {
		return false, nil
	}
	return val(val(val(status).PolicyStatus).IsPublic), err
}

// checkPrivate only warns, since the policy may open another folder, such as that of the discovery store.
func checkPrivate(ctx context.Context, b bucket, findings *cloud.Findings) error {
	public, err := b.hasPublicPolicy(ctx)
	if public {
		findings.Add(cloud.Warning, fmt.Sprintf("the policy of %s is public, and the cluster's keys will be in it", b.Bucket),
			"make sure that the policy leaves out "+b.Prefix+"/, or use a bucket that blocks public access")
	}
	return err
}

// lifecycleRules returns the enabled rules that reach some of the folder. One that asks for a tag does not, since Keelson tags no object.
func (b bucket) lifecycleRules(ctx context.Context) ([]s3types.LifecycleRule, error) {
	out, err := b.client.GetBucketLifecycleConfiguration(ctx, &s3.GetBucketLifecycleConfigurationInput{Bucket: &b.Bucket})
	if err != nil && code(err) != "NoSuchLifecycleConfiguration" {
		return nil, err
	}
	return slices.DeleteFunc(val(out).Rules, func(r s3types.LifecycleRule) bool {
		filter, folder := val(r.Filter), b.Prefix+"/"
		prefix := val(filter.Prefix) + val(val(filter.And).Prefix) + val(r.Prefix) //nolint:staticcheck // Older rules have only that.
		overlaps, byTag := strings.HasPrefix(folder, prefix) || strings.HasPrefix(prefix, folder), filter.Tag != nil || len(val(filter.And).Tags) > 0
		return r.Status != s3types.ExpirationStatusEnabled || !overlaps || byTag
	}), nil
}

// checkExpiry finds the rules that delete current objects, with versioning or without. One that only clears delete markers is harmless.
func checkExpiry(ctx context.Context, b bucket, findings *cloud.Findings) error {
	rules, err := b.lifecycleRules(ctx)
	for _, r := range rules {
		if expiry := val(r.Expiration); val(expiry.Days) > 0 || expiry.Date != nil {
			findings.Add(cloud.Failed, fmt.Sprintf("the lifecycle rule %q of %s would delete the cluster's state and keys", val(r.ID), b.Bucket),
				"make it leave out "+b.Prefix+"/, or expire only noncurrent versions")
		}
	}
	return err
}

func checkVersions(ctx context.Context, b bucket, findings *cloud.Findings) error {
	versioning, err := b.client.GetBucketVersioning(ctx, &s3.GetBucketVersioningInput{Bucket: &b.Bucket})
	if err != nil {
		return err
	}
	if versioning.Status != s3types.BucketVersioningStatusEnabled {
		findings.Add(cloud.Warning, b.Bucket+" keeps no versions, so what is deleted from it by accident may be lost",
			"turn on its versioning, with a lifecycle rule that expires old versions")
		return nil
	}
	rules, err := b.lifecycleRules(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(rules, func(r s3types.LifecycleRule) bool { return r.NoncurrentVersionExpiration != nil }) {
		findings.Add(cloud.Warning, b.Bucket+" keeps every version for ever, and the control plane writes some objects every few seconds",
			"add a lifecycle rule that expires old versions")
	}
	return nil
}

// checkBucketKey is about the bucket's default key. With a key of its own, Keelson asks for a bucket key at each write.
func checkBucketKey(ctx context.Context, b bucket, findings *cloud.Findings) error {
	if b.KMSKey != "" {
		return nil
	}
	out, err := b.client.GetBucketEncryption(ctx, &s3.GetBucketEncryptionInput{Bucket: &b.Bucket})
	for _, rule := range val(val(out).ServerSideEncryptionConfiguration).Rules {
		if val(rule.ApplyServerSideEncryptionByDefault).SSEAlgorithm == s3types.ServerSideEncryptionAwsKms && !val(rule.BucketKeyEnabled) {
			findings.Add(cloud.Warning, b.Bucket+" has a KMS key and no bucket key, so each of the control plane's reads is also billed as a call to KMS",
				"turn on its bucket key")
		}
	}
	return gone(0, err)
}

// checkPublishable finds a discovery bucket that is as AWS makes a new one: closed to the public both ways.
func checkPublishable(ctx context.Context, b bucket, findings *cloud.Findings) error {
	public, err := b.hasPublicPolicy(ctx)
	if err != nil {
		return err
	}
	out, err := b.client.GetPublicAccessBlock(ctx, &s3.GetPublicAccessBlockInput{Bucket: &b.Bucket})
	block := val(val(out).PublicAccessBlockConfiguration)
	byPolicy, byACL := public && !val(block.RestrictPublicBuckets), !public && !val(block.BlockPublicAcls) && !val(block.IgnorePublicAcls)
	remedy := "give it a policy that lets anyone read " + strings.TrimPrefix(b.Prefix+"/*", "/")
	if !byPolicy && !byACL {
		findings.Add(cloud.Failed, "the discovery store's bucket "+b.Bucket+" blocks public access, so IAM could not read the cluster's public keys",
			"lift the block, and "+remedy)
	}
	if !byACL {
		return gone(0, err)
	}
	// A bucket without these controls is an older one, which takes ACLs.
	controls, controlsErr := b.client.GetBucketOwnershipControls(ctx, &s3.GetBucketOwnershipControlsInput{Bucket: &b.Bucket})
	for _, rule := range val(val(controls).OwnershipControls).Rules {
		if rule.ObjectOwnership == s3types.ObjectOwnershipBucketOwnerEnforced {
			findings.Add(cloud.Failed, "the discovery store's bucket "+b.Bucket+" has no public policy and refuses ACLs, so the cluster's public keys could not be published", remedy)
		}
	}
	return cmp.Or(gone(0, err), gone(0, controlsErr))
}
