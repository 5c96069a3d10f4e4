package adopt

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/controlplane/internal/revision/userdata"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
)

//go:embed convert.sh
var convertScript []byte

// Workers returns kOps' workers that have one of these names, or are in one of these groups. With neither it returns all.
func (a *Adoption) Workers(ctx context.Context, names, groups []string) ([]cloud.Machine, error) {
	if err := a.committed(); err != nil {
		return nil, err
	}
	infra, err := a.c.Infra(ctx)
	if err != nil {
		return nil, err
	}
	listed, err := infra.Groups(ctx)
	if err != nil {
		return nil, err
	}
	workers := slices.DeleteFunc(observed{groups: listed}.machines(), func(m cloud.Machine) bool { return m.Role != nodeconfig.Worker })
	for _, name := range names {
		if !slices.ContainsFunc(workers, func(m cloud.Machine) bool { return m.Node == name }) {
			return nil, fmt.Errorf("the cluster has no worker %s", name)
		}
	}
	for _, name := range groups {
		if !slices.ContainsFunc(listed, func(g cloud.GroupStatus) bool { return g.Name == name && g.Role == nodeconfig.Worker }) {
			return nil, fmt.Errorf("the cluster has no group of workers named %s", name)
		}
	}
	return slices.DeleteFunc(workers, func(m cloud.Machine) bool {
		return ours(m) || len(names)+len(groups) > 0 && !slices.Contains(names, m.Node) && !slices.Contains(groups, m.Group)
	}), nil
}

// Convert gives workers Keelson's nodeup, one at a time and while their pods run. It stops at the first that does not become Ready.
func (a *Adoption) Convert(ctx context.Context, workers []cloud.Machine) error {
	return a.locked(ctx, "adopt nodes", func(ctx context.Context) error {
		w, err := a.open(ctx, nil)
		if err != nil {
			return err
		}
		for _, m := range workers {
			a.say("step: convert %s of %s", m.Node, m.Group)
			if err := a.convert(ctx, w, m); err != nil {
				return fmt.Errorf("%s: %w, or replace it with `keelson delete instance %[1]s --name %[3]s --yes`", m.Node, err, a.Name)
			}
		}
		return nil
	})
}

func (a *Adoption) convert(ctx context.Context, w *watcher, m cloud.Machine) error {
	assignments, _, err := a.c.State.Assignments().Get(ctx)
	if err != nil {
		return err
	}
	launch, launchErr := a.c.Revision(ctx, assignments.Launch[m.Group])
	n, err := w.kube.CoreV1().Nodes().Get(ctx, m.Node, metav1.GetOptions{})
	if err = cmp.Or(launchErr, err); err != nil {
		return err
	}
	// The machine counts as launched from what its group was under kOps. If that has changed since, a roll still replaces it.
	group, first := launch.Groups[m.Group], a.state().Fingerprints[m.Group]
	if runs := strings.TrimPrefix(n.Status.NodeInfo.KubeletVersion, "v"); runs != group.Config.KubernetesVersion {
		return fmt.Errorf("it runs Kubernetes %s, and its group %s; roll it", runs, group.Config.KubernetesVersion)
	}
	pod, err := conversionPod(a.Name, m.Node, group)
	if err != nil {
		return err
	}
	adopter := w.infra.Capabilities().Adopter
	if err := adopter.Enlist(ctx, m, ""); err != nil {
		return err
	}
	if err := a.runOnce(ctx, w, pod); err != nil {
		return err
	}
	err = a.until(ctx, func() (string, bool, error) {
		if err := w.editNode(ctx, m.Node, converted); err != nil {
			return "", false, err
		}
		seen, err := w.observe(ctx)
		m.Fingerprint = first
		return seen.lacks(m), false, err
	})
	if err != nil {
		return err
	}
	// This comes last, so that a run which is killed finds the machine again.
	return adopter.Enlist(ctx, m, first)
}

// convertedAnnotation holds the time from which a Node's new pods find the API as Keelson's machines do.
const convertedAnnotation = "keelson.dev/converted"

func converted(n *corev1.Node) {
	if _, inherited := n.Labels[inheritedLabel]; inherited {
		unlabel(n)
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, convertedAnnotation, time.Now().UTC().Format(time.RFC3339))
	}
}

// runOnce waits until a pod has succeeded, and removes it.
func (a *Adoption) runOnce(ctx context.Context, w *watcher, pod *corev1.Pod) error {
	pods := w.kube.CoreV1().Pods(pod.Namespace)
	var failure error
	err := a.until(ctx, func() (string, bool, error) {
		have, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			have, err = pods.Create(ctx, pod, metav1.CreateOptions{})
		}
		if err != nil {
			return "", false, err
		}
		if phase := have.Status.Phase; phase != corev1.PodSucceeded && phase != corev1.PodFailed {
			return fmt.Sprintf("pod %s/%s, which is %s; on the machine, `journalctl -u keelson-adopt` says more", pod.Namespace, pod.Name, cmp.Or(phase, corev1.PodPending)), false, nil
		} else if phase == corev1.PodFailed {
			failure = fmt.Errorf("pod %s failed: %s; run the command again", pod.Name, lastWords(have))
		}
		return "", false, pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})
	})
	return cmp.Or(failure, err)
}

func lastWords(pod *corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if ended := status.State.Terminated; ended != nil {
			return strings.TrimSpace(cmp.Or(ended.Message, ended.Reason))
		}
	}
	return pod.Status.Message
}

// conversionPod runs the group's user-data in a unit of the host, so that it needs no SSH. It runs the host's own programs,
// in the one image that every node has.
func conversionPod(cluster, node string, group state.Group) (*corev1.Pod, error) {
	script, err := userdata.ScriptOf(group.UserData)
	if err != nil {
		return nil, fmt.Errorf("read the user-data of %s: %w", group.Name, err)
	}
	const launch = `cd /run && echo $1 | base64 -d >keelson-adopt.sh && echo $2 | base64 -d >keelson-user-data.sh &&
exec systemd-run --unit keelson-adopt --collect --wait /bin/sh /run/keelson-adopt.sh /run/keelson-user-data.sh $3`
	encode := base64.StdEncoding.EncodeToString
	container := corev1.Container{
		Name: "convert", Image: group.Config.Containerd.SandboxImage, TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		Command:         []string{"/usr/bin/nsenter", "--target=1", "--mount", "--", "/bin/sh", "-c", launch, "sh", encode(convertScript), encode(script), nodeconfig.APIName(cluster)},
		SecurityContext: &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))},
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "keelson-adopt-" + node, Namespace: metav1.NamespaceSystem}, Spec: corev1.PodSpec{
		NodeName: node, HostPID: true, HostNetwork: true, RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false),
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
	}}
	dirs := []string{"usr", "lib"}
	if group.Image.Arch == "amd64" {
		dirs = append(dirs, "lib64")
	}
	for _, dir := range dirs {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: dir, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/" + dir}}})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: dir, MountPath: "/" + dir, ReadOnly: true})
	}
	pod.Spec.Containers = []corev1.Container{container}
	return pod, nil
}
