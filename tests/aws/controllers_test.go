//go:build e2e && linux

package aws

import (
	"fmt"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/control"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/tests/internal/awscontrollers"
	"github.com/keelson/keelson/tests/testenv"
	"github.com/keelson/keelson/tests/testenv/apiserver"
	"github.com/keelson/keelson/tests/testenv/awstest"
	"github.com/keelson/keelson/tests/testenv/imdstest"
	"github.com/keelson/keelson/tests/testenv/netnstest"
)

const controlled = "controlled.k8s.local"

// controllersRig is a cluster on moto whose API server is real, and whose machines are only Nodes.
type controllersRig struct {
	account
	kube     *kubernetes.Clientset
	zone     *string
	machines map[nodeconfig.Role]cloud.Machine
}

// TestRealControllers holds the real cloud controller and external-dns to the control plane's role.
func TestRealControllers(t *testing.T) {
	programs := awscontrollers.Build(t)
	if !netnstest.Enter(t, "") {
		return
	}
	api := apiserver.Start(t)
	r := &controllersRig{account: newAccount(t), kube: kubernetes.NewForConfigOrDie(api.Config), machines: map[nodeconfig.Role]cloud.Machine{}}
	r.zone = ok(route53.NewFromConfig(r.Config()).CreateHostedZone(t.Context(), &route53.CreateHostedZoneInput{Name: new("example.com"), CallerReference: new("a")})).HostedZone.Id
	before := r.Everything(awstest.Region)
	r.Run(t, "create", "cluster", controlled, "--zones", "us-east-2a", "--node-count", "1", "--set", "spec.externalDns.provider=external-dns", "--yes")
	metadata := r.register(t)
	front := httptest.NewServer(imdstest.Front{Caller: r.Caller, Next: r.Server})
	t.Cleanup(front.Close)
	setting := awscontrollers.Setting{Programs: programs, Kubeconfig: api.Kubeconfig, Endpoint: front.URL, Metadata: metadata}
	stopController := setting.Start(t, awscontrollers.CloudController, r.values(t, awscontrollers.CloudController))
	stopDNS := setting.Start(t, awscontrollers.ExternalDNS, r.values(t, awscontrollers.ExternalDNS))

	t.Run("a Node gets its addresses", r.checkNodes)
	bare := r.Everything(awstest.Region)
	t.Run("a Service gets a balancer and a record", r.createServices)
	t.Run("a changed Service changes its balancer", r.changeServices)
	t.Run("a deleted Service takes both with it", func(t *testing.T) {
		for name := range services {
			ok(0, r.kube.CoreV1().Services("default").Delete(t.Context(), name, metav1.DeleteOptions{}))
		}
		testenv.Eventually(t, func() error {
			left := slices.DeleteFunc(r.Everything(awstest.Region), func(id string) bool { return slices.Contains(bare, id) || strings.HasPrefix(id, "eni-") })
			remaining := ok(r.kube.CoreV1().Services("default").List(t.Context(), metav1.ListOptions{FieldSelector: "spec.type=LoadBalancer"})).Items
			if records := r.records(t); len(left)+len(records)+len(remaining) > 0 {
				return fmt.Errorf("left: %v, %v and %d Services; denied: %q", left, records, len(remaining), r.Denied())
			}
			return nil
		})
	})
	t.Run("deleting the cluster leaves neither", func(t *testing.T) {
		r.createServices(t)
		stopController()
		stopDNS()
		r.Run(t, "delete", "cluster", controlled, "--yes")
		if after, records := r.Everything(awstest.Region), r.records(t); !slices.Equal(before, after) || len(records) > 0 {
			t.Errorf("the account had %v\nand has %v\nwith the records %v", before, after, records)
		}
	})
	if denied := r.Denied(); len(denied) > 0 {
		t.Errorf("the control plane's role refuses:\n%s", strings.Join(slices.Compact(slices.Sorted(slices.Values(denied))), "\n"))
	}
}

// values returns what Keelson gives an addon's chart.
func (r *controllersRig) values(t *testing.T, addon string) string {
	for object := range strings.SplitSeq(r.Run(t, "get", "addons", addon, "--name", controlled, "-o", "yaml").Stdout, "\n---\n") {
		var shown corev1.ConfigMap
		if ok(0, yaml.Unmarshal([]byte(object), &shown)); shown.Data["values"] != "" {
			return shown.Data["values"]
		}
	}
	t.Fatalf("%s shows no values", addon)
	return ""
}

// register makes each instance's Node as its kubelet would, and returns the URL of the control plane's metadata service.
func (r *controllersRig) register(t *testing.T) (metadata string) {
	for _, reservation := range ok(ec2.NewFromConfig(r.Config()).DescribeInstances(t.Context(), nil)).Reservations {
		instance := reservation.Instances[0]
		m := control.Machine(instance)
		r.machines[m.Role] = m
		ok(r.kube.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: m.Node, Annotations: map[string]string{"alpha.kubernetes.io/provided-node-ip": m.Address}},
			Spec:       corev1.NodeSpec{ProviderID: m.ProviderID, Taints: []corev1.Taint{{Key: uninitialized, Value: "true", Effect: "NoSchedule"}}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}, metav1.CreateOptions{}))
		if m.Role == nodeconfig.ControlPlane {
			service := httptest.NewServer(&imdstest.Instance{Machine: m, Role: path.Base(*instance.IamInstanceProfile.Arn), Credentials: r.Credentials(m.ID)})
			t.Cleanup(service.Close)
			metadata = service.URL
		}
	}
	return metadata
}

const uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"

func (r *controllersRig) checkNodes(t *testing.T) {
	for _, m := range r.machines {
		testenv.Eventually(t, func() error {
			node := ok(r.kube.CoreV1().Nodes().Get(t.Context(), m.Node, metav1.GetOptions{}))
			if !slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: m.Address}) ||
				!slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: m.Public}) ||
				node.Labels["topology.k8s.aws/zone-id"] == "" || slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == uninitialized }) {
				return fmt.Errorf("%s has %v, %v and %v; denied: %q", m.Node, node.Status.Addresses, node.Labels, node.Spec.Taints, r.Denied())
			}
			return nil
		})
	}
}

// services holds the annotations of one Service for each kind of balancer: one is named as kOps' users do, and one as external-dns'.
var services = map[string]map[string]string{
	"classic": {"dns.alpha.kubernetes.io/external": "classic.example.com"},
	"network": {"external-dns.alpha.kubernetes.io/hostname": "network.example.com", "service.beta.kubernetes.io/aws-load-balancer-type": "nlb"},
}

func (r *controllersRig) createServices(t *testing.T) {
	client := r.kube.CoreV1().Services("default")
	for name, annotations := range services {
		ok(client.Create(t.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations},
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Name: "web", Port: 80}}},
		}, metav1.CreateOptions{}))
	}
	for name := range services {
		testenv.Eventually(t, func() error {
			ingress, records := ok(client.Get(t.Context(), name, metav1.GetOptions{})).Status.LoadBalancer.Ingress, r.records(t)
			if len(ingress) == 0 || !slices.Contains(records, name+".example.com. A "+strings.ToLower(ingress[0].Hostname)) {
				return fmt.Errorf("%s has %v, and the zone %q; denied: %q", name, ingress, records, r.Denied())
			}
			return nil
		})
	}
}

// changeServices has the controller replace a listener of each balancer.
func (r *controllersRig) changeServices(t *testing.T) {
	r.Calls()
	for name := range services {
		patch := `[{"op": "replace", "path": "/spec/ports/0/port", "value": 8080}]`
		ok(r.kube.CoreV1().Services("default").Patch(t.Context(), name, "application/json-patch+json", []byte(patch), metav1.PatchOptions{}))
	}
	awaited := []string{"CreateLoadBalancerListeners", "DeleteLoadBalancerListeners", "CreateListener", "DeleteListener"}
	testenv.Eventually(t, func() error {
		for _, c := range r.Calls() {
			awaited = slices.DeleteFunc(awaited, func(action string) bool { return action == c.Action })
		}
		if len(awaited) > 0 {
			return fmt.Errorf("no %v was allowed; denied: %q", awaited, r.Denied())
		}
		return nil
	})
}

// records lists all but the zone's own.
func (r *controllersRig) records(t *testing.T) (records []string) {
	for _, s := range ok(route53.NewFromConfig(r.Config()).ListResourceRecordSets(t.Context(), &route53.ListResourceRecordSetsInput{HostedZoneId: r.zone})).ResourceRecordSets {
		var target string
		if s.AliasTarget != nil {
			target = strings.TrimSuffix(aws.ToString(s.AliasTarget.DNSName), ".")
		}
		if s.Type != "NS" && s.Type != "SOA" {
			records = append(records, fmt.Sprint(*s.Name, " ", s.Type, " ", target))
		}
	}
	return records
}
