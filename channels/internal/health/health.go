// Package health judges whether a Kubernetes object does its job.
package health

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Problem says why an object is not healthy, or returns "".
func Problem(u *unstructured.Unstructured) string {
	if u.GetDeletionTimestamp() != nil {
		return "is being deleted"
	}
	o := object{u}
	switch u.GroupVersionKind().GroupKind().String() {
	case "Deployment.apps":
		if status, why := o.condition("ReplicaFailure"); status == "True" {
			return "cannot create pods: " + why
		}
		return o.rollout(o.number("spec", "replicas"), o.number("status", "updatedReplicas"), o.number("status", "availableReplicas"))
	case "StatefulSet.apps":
		wanted := o.number("spec", "replicas")
		held := o.number("spec", "updateStrategy", "rollingUpdate", "partition")
		return o.rollout(wanted, o.number("status", "updatedReplicas")+held, o.number("status", "availableReplicas"))
	case "DaemonSet.apps":
		return o.rollout(o.number("status", "desiredNumberScheduled"), o.number("status", "updatedNumberScheduled"), o.number("status", "numberAvailable"))
	case "Job.batch":
		if status, why := o.condition("Failed"); status == "True" {
			return "failed: " + why
		}
		return o.require("Complete")
	case "Pod":
		if o.text("status", "phase") == "Succeeded" {
			return ""
		}
		return o.require("Ready")
	case "PersistentVolumeClaim":
		if o.text("status", "phase") == "Lost" { // Pending is normal until a pod needs the volume
			return "has lost its volume"
		}
	case "CustomResourceDefinition.apiextensions.k8s.io":
		if status, why := o.condition("NamesAccepted"); status == "False" {
			return "has a name that is taken: " + why
		}
		return o.require("Established")
	case "APIService.apiregistration.k8s.io":
		return o.require("Available")
	}
	for _, name := range []string{"Ready", "Available"} {
		if status, _ := o.condition(name); status == "False" {
			return o.require(name)
		}
	}
	return ""
}

type object struct{ *unstructured.Unstructured }

func (o object) rollout(wanted, updated, available int64) string {
	switch {
	case o.number("status", "observedGeneration") < o.GetGeneration():
		return "has not been seen by its controller"
	case updated < wanted && o.text("spec", "updateStrategy", "type") != "OnDelete":
		return fmt.Sprintf("has %d of %d pods updated", updated, wanted)
	case available < wanted:
		return fmt.Sprintf("has %d of %d pods available", available, wanted)
	case o.GetKind() == "Deployment" && o.number("status", "replicas") > updated:
		// The old pods are what is available, while the new ones may never start.
		return fmt.Sprintf("still runs %d old pods", o.number("status", "replicas")-updated)
	}
	return ""
}

func (o object) require(name string) string {
	status, why := o.condition(name)
	if status == "True" {
		return ""
	}
	return strings.TrimSuffix("is not "+strings.ToLower(name)+": "+why, ": ")
}

func (o object) condition(name string) (status, why string) {
	conditions, _, _ := unstructured.NestedSlice(o.Object, "status", "conditions")
	for _, item := range conditions {
		if condition, _ := item.(map[string]any); condition["type"] == name {
			status, _ = condition["status"].(string)
			if why, _ = condition["message"].(string); why == "" {
				why, _ = condition["reason"].(string)
			}
		}
	}
	return status, why
}

func (o object) number(path ...string) int64 {
	n, _, _ := unstructured.NestedInt64(o.Object, path...)
	return n
}

func (o object) text(path ...string) string {
	s, _, _ := unstructured.NestedString(o.Object, path...)
	return s
}
