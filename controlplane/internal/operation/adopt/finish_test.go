package adopt

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyPodsFromBeforeAConversionThatNameTheAPIAreStale(t *testing.T) {
	nodes := []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "converted", Labels: map[string]string{inheritedLabel: ""}}}, {ObjectMeta: metav1.ObjectMeta{Name: "launched"}}}
	converted(&nodes[0])
	converted(&nodes[1])
	pod := func(name, node, host string, age time.Duration) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, CreationTimestamp: metav1.NewTime(time.Now().Add(-age))},
			Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Env: []corev1.EnvVar{{Name: "KUBERNETES_SERVICE_HOST", Value: host}}}}},
		}
	}
	const api = "api.internal.example.com"
	got := stalePods(nodes, []corev1.Pod{
		pod("old", "converted", api, time.Hour), pod("restarted", "converted", api, -time.Minute),
		pod("other", "converted", "100.64.0.1", time.Hour), pod("elsewhere", "launched", api, time.Hour),
	}, api)
	if !slices.Equal(got, []string{"ns/old"}) {
		t.Errorf("got %v", got)
	}
}
