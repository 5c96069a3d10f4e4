package cloud

const (
	resourceKeys = " cpuRequest:quantity cpuLimit:quantity memoryRequest:quantity memoryLimit:quantity"
	chartKeys    = " chartVersion:string values:any"
)

// AddonKeys lists, by the path of a field under a Cluster's spec, the settings that the clouds' own addons honour.
// Each is name:type, with spaces between. A type is bool, int, string, quantity, duration, list, map, env or any.
func AddonKeys() map[string]string {
	return map[string]string{
		"cloudControllerManager":      "image:string cloudProvider:string logLevel:int concurrentNodeSyncs:int",
		"networking.amazonvpc":        "env:env imageName:string initImageName:string networkPolicyAgentImage:string" + chartKeys,
		"cloudConfig.awsEBSCSIDriver": "enabled:bool hostNetwork:bool" + chartKeys,
		"cloudConfig.gcpPDCSIDriver":  "enabled:bool defaultStorageClassName:string",
		"awsLoadBalancerController":   "enabled:bool" + resourceKeys + chartKeys,
		"podIdentityWebhook":          "enabled:bool replicas:int" + chartKeys,
	}
}
