package infra

import (
	"net/http/httptest"
	"testing"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/awstest"
	"github.com/keelson/keelson/internal/cloud/aws/control"
	"github.com/keelson/keelson/internal/cloud/aws/metadata"
	"github.com/keelson/keelson/internal/cloud/aws/metadata/imdstest"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/cloudtest"
)

func TestConformance(t *testing.T) {
	p := open(t).newPlan("conformance.k8s.local")
	p.uid = cloudtest.UID
	before := p.Everything(awstest.Region)
	infra, cluster, groups := p.connect()
	front := httptest.NewServer(imdstest.Front{Next: p.Server, Caller: p.Caller})
	defer front.Close()
	cloudtest.Run(t, cloudtest.Cloud{
		Model: ok(cloudtest.ModelOf(t, infra, cluster, groups)),
		Connect: func(_ *testing.T, uid string) cloud.Infra {
			other := p.with("{}")
			other.uid = uid
			infra, _, _ := other.connect()
			return infra
		},
		On: func(t *testing.T, m cloud.Machine) (cloud.Control, cloud.Metadata) {
			imds := httptest.NewServer(&imdstest.Instance{Machine: m, Role: names.Role(p.name, m.Role), Credentials: p.Credentials(m.ID)})
			t.Cleanup(imds.Close)
			self := ok(metadata.New(metadata.Settings{Region: awstest.Region, Metadata: imds.URL, Endpoint: front.URL}.Encode()))
			return control.New(p.name, p.uid, self), self
		},
	})
	p.unchanged(before)
}
