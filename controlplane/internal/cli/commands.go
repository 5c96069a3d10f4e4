package cli

import "github.com/spf13/cobra"

// commands returns the tree of verbs.
func commands(a *app) []*cobra.Command {
	return []*cobra.Command{
		verb("toolbox", "Tools for diagnosis and rehearsal",
			newToolboxLocal(a),
		),
		verb("get", "Show clusters and their parts",
			newGetNodeconfig(a),
		),
	}
}
