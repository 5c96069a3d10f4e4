// Package etcd runs this machine's etcd members: their volumes, certificates, units, membership and backups.
package etcd

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/bell"
	"github.com/keelson/keelson/protokube/internal/volume"
)

const (
	// mountRoot holds a mount point for each etcd cluster.
	mountRoot = "/var/lib/etcd"
	// The cloud and the store are asked this often while all is well, and sooner when a member waits.
	volumePeriod = 15 * time.Second
	permitPeriod = 3 * time.Second
	// permitWait is how long after a boot etcd's start waits for the store's first answer.
	permitWait = 10 * time.Second
)

// Options are a Manager's surroundings.
type Options struct {
	State state.Cluster
	// Bell says when State is worth reading. It may be nil.
	Bell *bell.Watch
	// Disks is nil on a cloud without them. Members then have directories, and are found through Machines.
	Disks    cloud.Disks
	Machines func(context.Context) ([]cloud.Machine, error)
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
	// Directories are the volumes of the stored outputs that are not disks.
	Directories []cloud.Volume
	// APIVersion, if set, asks the API server at a machine's address.
	APIVersion func(ctx context.Context, address string) (string, error)
}

// Status is the manager's part of protokube's report.
type Status struct {
	Etcd         []report.Etcd
	Problems     []report.Problem
	Certificates []report.Certificate
	// Trust is the digest of the keys that every running member has loaded, and empty while they differ.
	Trust string
}

// mounter puts volumes in place. volume.Mounter describes the methods.
type mounter interface {
	Mount(ctx context.Context, v cloud.Volume, dir string) error
	Grow(ctx context.Context, v cloud.Volume) error
	Unmount(dir string) error
	Release(ctx context.Context, v cloud.Volume, dir string) error
}

// Manager keeps this machine's members.
type Manager struct {
	opts       Options
	host       *host.Host
	mountRoot  string
	mounter    mounter
	supervisor supervisor
	space      func(dir string) (volume.Space, error)

	wake    wait.Trigger
	cloud   *poller[[]cloud.Volume]
	permits *poller[*state.EtcdPermits]

	mu      sync.Mutex
	members map[string]*member // by etcd cluster
}

// NewManager starts nothing.
func NewManager(opts Options) *Manager {
	h := &host.Host{Systemd: &host.Bus{}}
	m := &Manager{
		opts: opts, host: h, mountRoot: mountRoot, supervisor: systemd{h}, space: volume.SpaceAt,
		mounter: &volume.Mounter{Host: h, Disks: opts.Disks, Machine: opts.Self.ID, UID: opts.UID, Dir: opts.Dir, Layout: opts.layoutOf},
		wake:    wait.NewTrigger(), cloud: newPoller[[]cloud.Volume](), permits: newPoller[*state.EtcdPermits](),
		members: map[string]*member{},
	}
	if opts.Disks == nil {
		directories := volume.Directories{Host: h, Machine: opts.Self.ID, UID: opts.UID}
		if m.mounter = directories; opts.Self.EtcdDevice != "" {
			m.mounter = &volume.OnDevice{Directories: directories, Device: opts.Self.EtcdDevice, Dir: opts.Dir}
		}
	}
	return m
}

// listVolumes asks the cloud where each member's data is.
func (m *Manager) listVolumes(ctx context.Context) ([]cloud.Volume, error) {
	if m.opts.Disks != nil {
		return m.opts.Disks.Volumes(ctx)
	}
	directories := m.opts.Inputs().Directories
	if len(directories) == 0 { // An empty list would replace the one that is kept.
		return nil, errors.New("the cloud has no disks, and the store names no directories yet")
	}
	machines, err := m.opts.Machines(ctx)
	return volume.Place(directories, machines), err
}

// knownVolumes is the cloud's last answer, kept so that etcd starts after a boot without the cloud's API.
type knownVolumes struct {
	Version int            `json:"version"`
	Volumes []cloud.Volume `json:"volumes"`
}

// Run keeps the members until ctx ends, and leaves them running.
func (m *Manager) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	cache := filepath.Join(m.opts.Dir, "volumes.json")
	var known knownVolumes
	if load(cache, &known) == nil {
		m.cloud.set(known.Volumes, nil)
		m.cloud.set(nil, errNotAsked)
	}
	wg.Go(func() {
		m.cloud.run(ctx, nil, volumePeriod, m.listVolumes, func(volumes []cloud.Volume) {
			if slices.Equal(volumes, known.Volumes) {
				return
			}
			known = knownVolumes{format, volumes}
			m.wakeMembers()
			if err := save(m.host, cache, known); err != nil {
				m.opts.Log.Warn("keep the list of volumes", "error", err)
			}
		})
	})
	wg.Go(func() { m.permits.run(ctx, m.opts.Bell, permitPeriod, m.readPermits, func(*state.EtcdPermits) {}) })
	for began := time.Now(); ; {
		if in := m.opts.Inputs(); in.Keys != nil && in.Config != nil {
			for _, name := range m.clustersHere(in.Config) {
				if member, isNew := m.adopt(name); isNew {
					wg.Go(func() { member.run(ctx) })
				}
			}
		}
		if !wait.For(ctx, m.wake, pace(began)) {
			return nil
		}
	}
}

// clustersHere lists the etcd clusters in which this machine has a member, or has one that has yet to leave.
func (m *Manager) clustersHere(config *nodeconfig.Config) []string {
	var names []string
	for _, e := range config.Etcd {
		names = append(names, e.Cluster)
	}
	kept, _ := filepath.Glob(filepath.Join(m.opts.Dir, "*", assignmentFile)) // the pattern is valid
	for _, path := range kept {
		names = append(names, filepath.Base(filepath.Dir(path)))
	}
	return names
}

func (m *Manager) adopt(cluster string) (_ *member, isNew bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.members[cluster] == nil {
		m.members[cluster], isNew = newMember(m, cluster), true
	}
	return m.members[cluster], isNew
}

// all returns the members, main first.
func (m *Manager) all() []*member {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.members), func(a, b *member) int { return a.clientPort() - b.clientPort() })
}

func (m *Manager) readPermits(ctx context.Context) (*state.EtcdPermits, error) {
	permits, _, err := m.opts.State.EtcdPermits().GetOrZero(ctx)
	if err == nil && permits.UID != m.opts.UID {
		permits = &state.EtcdPermits{}
	}
	return permits, err
}

// volumes returns the cloud's last answer, corrected by what this machine knows best: its own address.
func (m *Manager) volumes() []cloud.Volume {
	volumes, _ := m.cloud.get()
	volumes = slices.Clone(volumes)
	for _, member := range m.all() {
		mounted := member.identity().volume.ID
		if i := slices.IndexFunc(volumes, func(v cloud.Volume) bool { return v.ID == mounted }); i >= 0 {
			volumes[i].Holder, volumes[i].HolderAddress = m.opts.Self.ID, m.opts.Self.Address
		}
	}
	return volumes
}

// Poke makes the manager look at its inputs, the store and the cloud at once.
func (m *Manager) Poke() {
	m.wake.Fire()
	m.cloud.hurry.Fire()
	m.permits.hurry.Fire()
	m.wakeMembers()
}

func (m *Manager) wakeMembers() {
	for _, member := range m.all() {
		member.wake.Fire()
		member.refresh.Fire()
	}
}

// Status returns what the manager last saw. It does not block.
func (m *Manager) Status() Status {
	var out Status
	for i, member := range m.all() {
		s := member.status()
		out.Etcd = append(out.Etcd, s.Etcd...)
		out.Problems = append(out.Problems, s.Problems...)
		out.Certificates = append(out.Certificates, s.Certificates...)
		if i == 0 {
			out.Trust = s.Trust
		} else if s.Trust != out.Trust {
			out.Trust = ""
		}
	}
	return out
}
