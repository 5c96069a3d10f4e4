// Package builtin holds the addons that Keelson writes itself.
package builtin

import (
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/keelson/keelson/pkg/spec"
)

// kubeletClient is the user as whom the API server calls kubelets.
const kubeletClient = "kube-apiserver-kubelet-client"

// RBAC says what the API server may do: fetch logs from kubelets and run commands in pods, but not empty its own Service.
func RBAC() ([]*unstructured.Unstructured, error) {
	return convert(append(keepAPIEndpoint(), binding("keelson:kubelet-api-admin", "system:kubelet-api-admin",
		rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: kubeletClient}))...)
}

// keepAPIEndpoint keeps the last API server that stops from emptying the Service kubernetes. Its standby answers at the
// same address meanwhile, and without one kube-proxy would refuse pods until it had heard of the server's return.
func keepAPIEndpoint() []runtime.Object {
	meta := metav1.ObjectMeta{Name: "keelson-api-endpoints"}
	rule := admissionv1.RuleWithOperations{
		Operations: []admissionv1.OperationType{admissionv1.Update},
		Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"endpoints"}},
	}
	return []runtime.Object{
		&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
			FailurePolicy: new(admissionv1.Ignore),
			MatchConstraints: &admissionv1.MatchResources{
				ResourceRules: []admissionv1.NamedRuleWithOperations{{ResourceNames: []string{"kubernetes"}, RuleWithOperations: rule}},
			},
			Validations: []admissionv1.Validation{{
				Expression: "request.namespace != 'default' || has(object.subsets) && object.subsets.exists(s, has(s.addresses))",
				Message:    "the Service kubernetes keeps its last address",
			}},
		}},
		&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		}},
	}
}

// LimitRange gives a CPU request to the containers in the default namespace that ask for none.
func LimitRange() ([]*unstructured.Unstructured, error) {
	return convert(&corev1.LimitRange{
		ObjectMeta: metav1.ObjectMeta{Name: "limits", Namespace: metav1.NamespaceDefault},
		Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{
			Type:           corev1.LimitTypeContainer,
			DefaultRequest: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")},
		}}},
	})
}

func system(name string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem, Labels: labels}
}

func account(name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: name, Namespace: metav1.NamespaceSystem}
}

func binding(name, role string, subject rbacv1.Subject) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{subject},
	}
}

// resources parses a container's quantities, of which any may be empty.
func resources(cpuRequest, memoryRequest, cpuLimit, memoryLimit spec.Quantity) (corev1.ResourceRequirements, error) {
	out := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	for _, q := range []struct {
		field string
		text  spec.Quantity
		list  corev1.ResourceList
		name  corev1.ResourceName
	}{
		{"cpuRequest", cpuRequest, out.Requests, corev1.ResourceCPU},
		{"memoryRequest", memoryRequest, out.Requests, corev1.ResourceMemory},
		{"cpuLimit", cpuLimit, out.Limits, corev1.ResourceCPU},
		{"memoryLimit", memoryLimit, out.Limits, corev1.ResourceMemory},
	} {
		if q.text == "" {
			continue
		}
		var err error
		if q.list[q.name], err = resource.ParseQuantity(string(q.text)); err != nil {
			return out, fmt.Errorf("%s: %w", q.field, err)
		}
	}
	return out, nil
}

func convert(objects ...runtime.Object) ([]*unstructured.Unstructured, error) {
	var out []*unstructured.Unstructured
	for _, object := range objects {
		kinds, _, err := scheme.Scheme.ObjectKinds(object)
		if err != nil {
			return nil, err
		}
		object.GetObjectKind().SetGroupVersionKind(kinds[0])
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return nil, err
		}
		delete(fields, "status")
		out = append(out, &unstructured.Unstructured{Object: fields})
	}
	return out, nil
}
