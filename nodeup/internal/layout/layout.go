// Package layout names the paths on a machine that both the agent and the rendered services know.
package layout

import "github.com/keelson/keelson/internal/node/asset"

// Where programs and the agent's own state are.
const (
	// BinDir holds the links to installed programs.
	BinDir = "/usr/local/bin"
	// AssetDir is the directory of the asset fetcher.
	AssetDir = asset.NodeupDir
	// StateDir is nodeup's alone.
	StateDir = "/var/lib/keelson/nodeup"
	// Socket is where the running agent answers root.
	Socket = "/run/keelson/nodeup.sock"
)

// The units that the agent declares itself.
const (
	NodeupUnit    = "nodeup.service"
	ProtokubeUnit = "protokube.service"
)

// Program returns the link to an installed program.
func Program(name string) string { return BinDir + "/" + name }

// BalancerAddress is where a worker finds the API on a cloud without a balancer. It never changes, because a pod
// on the host's network keeps the /etc/hosts that it started with.
const BalancerAddress = "127.0.4.43"
