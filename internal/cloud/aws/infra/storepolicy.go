package infra

import (
	"cmp"
	"encoding/json"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/cloud/aws/policy"
	"github.com/keelson/keelson/internal/cloud/rights"
	"github.com/keelson/keelson/internal/stored/state"
	s3store "github.com/keelson/keelson/internal/stored/store/s3"
)

// StorePolicy returns the IAM policy that gives a person or a pipeline rights in a cluster's folder of an s3:// store. It calls nothing.
func StorePolicy(storeURL, cluster string, may rights.Store) (json.RawMessage, error) {
	at, err := s3store.Parse(storeURL)
	if err != nil {
		return nil, err
	}
	region, partition := cmp.Or(at.Region, os.Getenv("AWS_REGION")), "aws"
	for prefix, other := range map[string]string{"cn-": "aws-cn", "us-gov-": "aws-us-gov"} {
		if strings.HasPrefix(region, prefix) {
			partition = other
		}
	}
	// An adopted cluster has kOps' keys in its folder too. kOps' config must stay readable, since it says whose a cluster is.
	if len(may.Except) > 0 {
		may.Except = slices.Concat(may.Except, slices.DeleteFunc(state.KopsPaths(), func(p state.Path) bool { return p == "config" }))
	}
	statements := policy.InStore(may, partition, at.Bucket, path.Join(at.Prefix, cluster))
	// Other services than Amazon's refuse a policy with its KMS.
	if cmp.Or(at.Endpoint, os.Getenv("S3_ENDPOINT"), os.Getenv("AWS_ENDPOINT_URL_S3")) == "" {
		statements = append(statements, policy.Allow("*", policy.KeyActions(may)...).If("StringLike", "kms:ViaService", "s3.*.amazonaws.com"))
	}
	return json.Marshal(policy.Document{Version: policy.Version, Statement: statements})
}
