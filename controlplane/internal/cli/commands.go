package cli

import "github.com/spf13/cobra"

// commands returns the tree of verbs.
func commands(a *app) []*cobra.Command {
	return []*cobra.Command{
		newEtcd(a),
		verb("toolbox", "Tools for diagnosis and rehearsal",
			newToolboxLocal(a),
		),
		verb("get", "Show clusters and their parts",
			newGetNodeconfig(a),
			newGetInstances(a),
			newGetRevisions(a),
			newGetAssets(a),
		),
		verb("update", "Publish a spec and make the cloud match it",
			newUpdateCluster(a),
		),
		verb("export", "Write credentials for other tools",
			newExportKubeconfig(a),
		),
		verb("delete", "Delete a cluster or a part of it",
			newDeleteCluster(a),
		),
	}
}
