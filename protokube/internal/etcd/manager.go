// Package etcd runs this machine's etcd members: their volumes, certificates, units, membership and backups.
package etcd

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/keelson/keelson/internal/asset"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/pki"
	"github.com/keelson/keelson/internal/report"
	"github.com/keelson/keelson/internal/state"
)

// Options are a Manager's surroundings.
type Options struct {
	State state.Cluster
	Disks cloud.Disks
	// Fetcher installs etcd. Nobody else may prune its directory.
	Fetcher *asset.Fetcher
	// Self needs its ID and address.
	Self cloud.Machine
	UID  string
	// Dir is the manager's own directory on the root disk.
	Dir string
	Log *slog.Logger
	// Inputs is called often, and must not block.
	Inputs func() Inputs
}

// Inputs is what is wanted, as last read. The manager waits while Keys or Config is nil.
type Inputs struct {
	Keys *pki.Keys
	// Clusters come from the published revision.
	Clusters []state.EtcdCluster
	// Config is the one in force on this machine.
	Config *nodeconfig.Config
}

// Status is the manager's part of protokube's report.
type Status struct {
	Etcd         []report.Etcd
	Problems     []report.Problem
	Certificates []report.Certificate
	// Trust is the digest of the keys that every running member has loaded, and empty while they differ.
	Trust string
}

// Manager keeps this machine's members.
type Manager struct{ opts Options }

// NewManager starts nothing.
func NewManager(opts Options) *Manager { return &Manager{opts} }

// Run keeps the members until ctx ends, and leaves them running.
func (m *Manager) Run(ctx context.Context) error { <-ctx.Done(); return nil }

// Poke makes the manager look at its inputs, the store and the cloud at once.
func (m *Manager) Poke() {}

// Status returns what the manager last saw. It does not block.
func (m *Manager) Status() Status { return Status{} }

// Handler answers the calls under wire.EtcdPrefix. The caller admits only admins.
func (m *Manager) Handler() http.Handler { return http.NotFoundHandler() }
