package render

import (
	"slices"
	"testing"

	"github.com/keelson/keelson/internal/engine"
)

func TestAnUpgradeMovesTheAPIServerFirst(t *testing.T) {
	const api = "file//etc/kubernetes/manifests/kube-apiserver.yaml"
	for _, upgrading := range []bool{true, false} {
		in := load(t, "control-plane")
		in.Upgrading, in.Config.KubernetesVersion = upgrading, "1.34.3"
		blocked := blockedBy(t, in, true, api)
		for _, id := range []engine.ID{"gate/api-1.34.3", "unit/kubelet.service"} {
			if slices.Contains(blocked, id) != upgrading {
				t.Errorf("upgrading is %t, and the API server holds back %v", upgrading, blocked)
			}
		}
	}
}
