package kops

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson/keelson/internal/stored/manifest"
	"github.com/keelson/keelson/internal/stored/store"
)

// DNSController writes the API's DNS records, and those that Services ask for by annotation.
const DNSController = "dns-controller.addons.k8s.io"

// Controllers returns the addons that only kOps' own machines need.
func Controllers() []string {
	return []string{"kops-controller.addons.k8s.io", DNSController, "node-termination-handler.aws", "kubelet-api.rbac.addons.k8s.io"}
}

// Counterpart returns the name that kOps has for one of Keelson's addons, or "".
func Counterpart(addon string) string {
	switch addon {
	case "coredns", "limit-range", "metrics-server", "cluster-autoscaler", "node-problem-detector", "snapshot-controller", "external-dns",
		"aws-ebs-csi-driver", "aws-load-balancer-controller":
		return addon + ".addons.k8s.io"
	}
	return map[string]string{
		"aws-cloud-controller-manager": "aws-cloud-controller.addons.k8s.io", "pod-identity-webhook": "eks-pod-identity-webhook.addons.k8s.io",
		"cert-manager": "certmanager.io", "nvidia-device-plugin": "nvidia.addons.k8s.io", "aws-vpc-cni": "networking.amazon-vpc-routed-eni",
		"cilium": "networking.cilium.io", "flannel": "networking.flannel", "kindnet": "networking.kindnet", "calico": "networking.projectcalico.org",
	}[addon]
}

// AddonObjects returns the objects that kOps applied for some of its addons. folder is the cluster's, or an archive of it.
func AddonObjects(ctx context.Context, folder store.Store, names ...string) (objects []*unstructured.Unstructured, _ error) {
	const channel = "addons/bootstrap-channel.yaml"
	data, _, err := store.Read(ctx, folder, channel)
	if err != nil {
		return nil, fmt.Errorf("read kOps' %s: %w", channel, err)
	}
	entries, _, err := manifest.DecodeChannel(data)
	for _, entry := range entries {
		if !slices.Contains(names, entry.Name) {
			continue
		}
		data, _, readErr := store.Read(ctx, folder, path.Join("addons", entry.Manifest))
		more, decodeErr := manifest.Decode(data)
		objects, err = append(objects, more...), errors.Join(err, readErr, decodeErr)
	}
	if err != nil {
		return nil, fmt.Errorf("read kOps' addons: %w", err)
	}
	return objects, nil
}
