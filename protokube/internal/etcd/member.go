package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/backup"
)

const (
	restPeriod = 2 * time.Second
	// firstBackupWait is how long the first backup waits for all founders. It ends their permit.
	firstBackupWait = 30 * time.Second
)

// member is this machine's member of one etcd cluster.
type member struct {
	manager *Manager
	host    *host.Host
	log     *slog.Logger
	cluster string
	// dir is on the root disk, and mount is where the volume goes.
	dir, mount    string
	backups       *backup.Scheduler
	wake, refresh wait.Trigger
	loan          loan

	tls          atomic.Pointer[tls.Config]
	certificates atomic.Pointer[[]report.Certificate]
	// issuedFrom is the digest of the keys that the certificates follow.
	issuedFrom atomic.Pointer[string]
	// leading is when this member became etcd's leader, or nil.
	leading atomic.Pointer[time.Time]

	refreshing sync.Mutex // held while credentials and names are written
	mu         sync.Mutex
	self       identity
	seen       Status
	problems   *report.Board

	// busy is full during a pass, and while the member's files are copied.
	busy chan struct{}

	// Only the loop of passes uses the rest.
	adopted      time.Time
	lastQuorum   time.Time
	startFailed  bool
	covered      string
	coveredUntil time.Time
	lastHealthy  time.Time
	lastCrash    error
}

// identity is what a member's certificates and names follow. It is zero while no volume is mounted.
type identity struct {
	volume     cloud.Volume
	generation int
}

func newMember(manager *Manager, cluster string) *member {
	opts := manager.opts
	m := &member{
		manager: manager, host: manager.host, log: opts.Log.With("etcd", cluster), cluster: cluster,
		dir: filepath.Join(opts.Dir, cluster), mount: filepath.Join(manager.mountRoot, cluster),
		wake: wait.NewTrigger(), refresh: wait.NewTrigger(), problems: new(report.Board), lastHealthy: time.Now(),
		busy: make(chan struct{}, 1), adopted: time.Now(),
	}
	m.backups = &backup.Scheduler{State: opts.State, Bell: opts.Bell, Backups: opts.State.Backups(opts.UID, cluster), Source: m.snapshot}
	return m
}

func (m *member) clientPort() int {
	port, _ := nodeconfig.EtcdPorts(m.cluster)
	return port
}

func (m *member) unitName() string { return "etcd-" + m.cluster + ".service" }

func (m *member) memberDir(disk record) string { return filepath.Join(m.mount, disk.Data) }

func (m *member) identity() identity {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.self
}

// published returns what the published revision wants of this etcd cluster, and its members' names.
func (m *member) published(in Inputs) (state.EtcdCluster, []string) {
	for _, c := range in.Clusters {
		if c.Name == m.cluster && len(c.Members) > 0 {
			return c, slices.Sorted(maps.Keys(c.Members))
		}
	}
	return state.EtcdCluster{}, nil
}

// run has three loops, so that a long restore or backup delays neither certificates nor peers' addresses.
func (m *member) run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	defer m.loan.close()
	m.removeCopies()
	wg.Go(func() {
		for wait.For(ctx, m.refresh, restPeriod) {
			m.note(memberFiles, report.ProtokubeFailed, m.refreshFiles(nil))
		}
	})
	wg.Go(func() {
		for wait.Sleep(ctx, time.Second) {
			m.keepBackups(ctx)
		}
	})
	var last string
	for since := time.Now(); ctx.Err() == nil; {
		m.busy <- struct{}{}
		began := time.Now()
		done, err := m.pass(ctx)
		<-m.busy
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			done.says = err.Error()
		}
		if done.says != last && done.says != "" {
			m.log.Info("etcd member", "step", done.says)
		}
		last = done.says
		switch {
		case err == nil && done.action == rest:
			wait.For(ctx, m.wake, restPeriod)
			since = time.Now()
		case err == nil && done.action != keepWaiting:
			since = time.Now()
			wait.For(ctx, m.wake, 10*time.Millisecond)
		default:
			m.manager.cloud.hurry.Fire()
			m.manager.permits.hurry.Fire()
			m.manager.opts.Bell.Wake() // A backup of a later generation may end the wait, and no ring announces one.
			// On a slow machine, passes back to back would starve the etcd that they wait for.
			wait.For(ctx, m.wake, max(pace(m.loan.waitingSince(since)), min(time.Since(began), restPeriod)))
		}
	}
}

// refreshFiles brings the member's certificates and its peers' names up to date, after a change of identity if one is given.
func (m *member) refreshFiles(change *identity) error {
	m.refreshing.Lock()
	defer m.refreshing.Unlock()
	m.mu.Lock()
	if change != nil {
		m.self = *change
	}
	self := m.self
	m.mu.Unlock()
	in := m.manager.opts.Inputs()
	if in.Keys == nil || in.Config == nil {
		return nil
	}
	err := m.renew(in, self)
	if self.generation > 0 {
		err = errors.Join(err, m.writeNames(m.manager.volumes(), self.generation))
	}
	return err
}

// keepBackups takes the scheduled backups while this member leads.
func (m *member) keepBackups(ctx context.Context) {
	want, names := m.published(m.manager.opts.Inputs())
	leads := false
	if since := m.leading.Load(); since != nil {
		leads = time.Since(*since) > firstBackupWait || m.healthyMembers() >= len(names)
	}
	if err := m.backups.Tick(ctx, want, m.identity().generation, leads); err != nil && ctx.Err() == nil {
		m.log.Warn("keep backups", "error", err)
	}
	var stale error
	if leads {
		stale = m.backups.Stale(want)
	}
	m.note(staleness, report.BackupStale, stale)
}
