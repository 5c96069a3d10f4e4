package infra

import (
	"encoding/json"
	"testing"

	"github.com/keelson/keelson/internal/cloud/aws/policy"
	"github.com/keelson/keelson/internal/cloud/rights"
	"github.com/keelson/keelson/tests/testenv/awstest"
)

func TestAViewerCannotReadTheKeysThatKopsLeft(t *testing.T) {
	var document policy.Document
	must(t, json.Unmarshal(ok(StorePolicy("s3://state", "a", rights.Viewer())), &document))
	for key, want := range map[string]bool{"config": true, "pki/private/kubernetes-ca/keyset.yaml": false, "secrets/admin": false, "backups/etcd/main/x/etcd.backup.gz": false} {
		if got := awstest.Allows(document.Statement, "s3:GetObject", "arn:aws:s3:::state/a/"+key, nil); got != want {
			t.Errorf("reading %s is allowed: %t", key, got)
		}
	}
}
