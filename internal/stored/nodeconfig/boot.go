package nodeconfig

import (
	"slices"

	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/protocol/iplist"
)

// Where user-data leaves things for nodeup.
const (
	BootPath = "/etc/keelson/boot.json"
	// SeedDir holds the verified programs of Boot.Seeds, each under its asset's name.
	SeedDir = DataDir + "/seed"
	// DataDir holds all the agents' state and programs.
	DataDir = "/var/lib/keelson"
)

// Boot is all that a machine knows before it joins. It holds no secret and no revision, and in user-data no CA.
type Boot struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	UID     string `json:"uid"`
	Group   string `json:"group"`
	Role    Role   `json:"role"`
	// Cloud and Settings choose and configure the cloud's code in nodeup and protokube.
	Cloud    string            `json:"cloud"`
	Settings map[string]string `json:"settings,omitempty"`
	// AssetsURL is the store's assets prefix over HTTP, ending in a slash.
	AssetsURL string `json:"assetsURL"`
	// StoreURL is the cluster's own part of the store, for control-plane machines only.
	StoreURL string `json:"storeURL,omitempty"`
	// Seeds are nodeup, and protokube on a control-plane machine, until a config names others.
	Seeds []asset.Asset `json:"seeds"`
	// Join is the join file as it was at enrolment, for a machine that cannot reach the store.
	Join *Join `json:"join,omitempty"`
}

// Seeds returns those of a config's assets that user-data fetches.
func Seeds(assets []asset.Asset) []asset.Asset {
	return slices.DeleteFunc(slices.Clone(assets), func(a asset.Asset) bool { return !a.IsOwn() })
}

// JoinFile is the name of the Join object under the assets prefix.
const JoinFile = "join.json"

// Join tells a machine where protokube is and how to recognise it. It is public.
type Join struct {
	Version int `json:"version"`
	// Balancer is the internal address or name of the balancer. It is empty until the cloud has made one.
	Balancer string `json:"balancer,omitempty"`
	// Protokube is set where the balancer has another address for protokube than for the API.
	Protokube string `json:"protokube,omitempty"`
	// ControlPlane is set on a cloud without a balancer: the control-plane machines' addresses. Balancer is the first.
	ControlPlane iplist.List `json:"controlPlane,omitzero"`
	// CA holds, in PEM, every CA that protokube's certificate may come from.
	CA string `json:"ca"`
}
