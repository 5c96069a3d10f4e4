package adopt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
)

func kopsSpec(fields string) []*document.Document {
	return must(document.Parse("config", []byte("{apiVersion: kops.k8s.io/v1alpha2, kind: Cluster, metadata: {name: a.example.com, generation: 3}, spec: {"+fields+"}}")))
}

func TestTheImportedSpecSaysWhatIsInForce(t *testing.T) {
	for theirs, ours := range map[string]string{"3.5.21": cluster.OldestEtcd, "3.5.99": "3.5.99", "3.6.6": ""} {
		docs := kopsSpec("configBase: s3://state/a, etcdClusters: [{name: main, backups: {backupStore: s3://other}, etcdMembers: [{name: a}, {name: b, encryptedVolume: true}]}]")
		translate(docs, kopsSpec(fmt.Sprintf("serviceClusterIPRange: 10.0.0.0/16, kubeAPIServer: {serviceAccountIssuer: https://old}, etcdClusters: [{version: %s}]", theirs))[0])
		for path, want := range map[string]string{
			"spec.serviceClusterIPRange": "10.0.0.0/16", "spec.kubeAPIServer.serviceAccountIssuer": "https://old", "spec.etcdClusters[0].version": ours,
			"spec.etcdClusters[0].etcdMembers[0].encryptedVolume": "false", "spec.etcdClusters[0].etcdMembers[1].encryptedVolume": "true",
			"spec.configBase": "", "spec.etcdClusters[0].backups.backupStore": "", "metadata.generation": "",
		} {
			got := ""
			if n := docs[0].At(path); n != nil {
				got = n.Value
			}
			if got != want {
				t.Errorf("with etcd %s, %s is %q, want %q", theirs, path, got, want)
			}
		}
	}
}

func TestWhatCoexistingAddsGoesAgain(t *testing.T) {
	doc := kopsSpec("fileAssets: [{name: theirs}], addonPatches: [{addon: coredns}]")[0]
	before := must(document.Encode(doc))
	must(0, coexist(doc, []string{"kube-proxy", "rbac", cloudController}))
	if standAlone(doc); !strings.Contains(string(must(document.Encode(doc))), cloudConfig) {
		t.Error("kOps' cloud controller has lost its file")
	}
	manage(cloudController)(doc)
	if standAlone(doc); string(must(document.Encode(doc))) != string(before) {
		t.Errorf("it was\n%s\nand is\n%s", before, must(document.Encode(doc)))
	}
}
