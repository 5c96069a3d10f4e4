package cli

import "github.com/spf13/cobra"

// commands returns the tree of verbs.
func commands(a *app) []*cobra.Command {
	return []*cobra.Command{
		newCreate(a),
		newEdit(a),
		newReplace(a),
		newCheck(a),
		newApply(a),
		newVersion(a),
		verb("upgrade", "Move a spec to a newer Kubernetes",
			newUpgradeCluster(a),
		),
		newEtcd(a),
		verb("toolbox", "Tools for diagnosis and rehearsal",
			newToolboxLocal(a),
		),
		verb("get", "Show clusters and their parts",
			newGetClusters(a),
			newGetGroups(a),
			newGetAll(a),
			newGetSecrets(a),
			newGetSSHKeys(a),
			newGetNodeconfig(a),
			newGetInstances(a),
			newGetRevisions(a),
			newGetCertificates(a),
			newGetAssets(a),
		),
		verb("update", "Publish a spec and make the cloud match it",
			newUpdateCluster(a),
		),
		verb("rotate", "Replace keys in place",
			newRotateCA(a),
		),
		verb("export", "Write credentials for other tools",
			newExportKubeconfig(a),
		),
		withDeleteFiles(a, verb("delete", "Delete a cluster or a part of it",
			newDeleteCluster(a),
			newDeleteGroup(a),
			newDeleteSecret(a),
			newDeleteSSHKey(a),
		)),
	}
}
