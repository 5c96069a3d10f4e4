package etcd

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/protokube/internal/volume"
)

// The files of a member on the root disk, beside its credentials.
const (
	assignmentFile = "assignment.json"
	envFile        = "etcd.env"
	// stampFile holds the digest of what the unit was last started with, and trustFile that of its CAs.
	stampFile = "stamp"
	trustFile = "trust"
)

const (
	// downAfter is how long a member must be unhealthy before it may restart out of turn.
	downAfter = 20 * time.Second
	// coverFor is how long a backup serves the change that it was taken for.
	coverFor     = 10 * time.Minute
	mountTimeout = 5 * time.Minute
)

// assignment is the member that this machine runs. It is kept because a config may drop a member that still votes.
type assignment struct {
	Version int `json:"version"`
	nodeconfig.EtcdMember
}

// pass is one look at a member, and the one step that follows from it.
type pass struct {
	*member
	in   Inputs
	want nodeconfig.EtcdMember
	// dropped says that the config no longer names this member.
	dropped bool
	volume  cloud.Volume
	// programs is the etcd that the next restart brings.
	programs []asset.Asset
	now      observed
	others   survey
}

func (m *member) pass(ctx context.Context) (step, error) {
	p := &pass{member: m, in: m.manager.opts.Inputs()}
	if p.in.Keys == nil || p.in.Config == nil {
		return waiting("", "waiting for this machine's config"), nil
	}
	err := p.assign()
	if err == nil && p.want.Name == "" {
		m.forget(p.in.Keys.Digest())
		return step{}, nil
	}
	if err == nil {
		err = p.observe(ctx)
	}
	// Founding and starting do not depend on the other members, which may be slow to answer until they are done.
	// Only a recovery must look for a quorum first.
	todo := next(p.now)
	if err != nil || todo.action != start && (todo.action != found || p.now.permit.Survivor() != "") {
		// While calls wait for the volume, no time goes to asking its last holder, which may be silent by now.
		if m.tls.Load() != nil && !m.loan.isHolding() {
			p.others = m.survey(ctx)
		}
		if err == nil {
			err = p.learn()
		}
		todo = next(p.now)
	}
	if err == nil {
		p.publish(todo, nil)
		err = p.do(ctx, todo)
		m.startFailed = todo.action == start && err != nil
	}
	if ctx.Err() == nil {
		p.conclude(todo, err)
	}
	return todo, err
}

func (p *pass) assign() error {
	path := filepath.Join(p.dir, assignmentFile)
	var kept assignment
	if err := load(path, &kept); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	i := slices.IndexFunc(p.in.Config.Etcd, func(e nodeconfig.EtcdMember) bool {
		return e.Cluster == p.cluster && (kept.Name == "" || kept.Name == e.Name)
	})
	if i < 0 {
		p.want, p.dropped = kept.EtcdMember, true
		return nil
	}
	p.want = p.in.Config.Etcd[i]
	return save(p.host, path, assignment{format, p.want})
}

// observe fills in all of the observed state that this machine knows by itself.
func (p *pass) observe(ctx context.Context) error {
	s := &p.now
	s.name = p.want.Name
	_, s.wanted = p.published(p.in)
	s.shared = p.naming().layout.IsShared()
	// The program downloads while the volume attaches. Whatever needs it installs it again, and reports the error.
	fetched := make(chan struct{})
	go func() {
		defer close(fetched)
		if p.identity().volume.ID == "" {
			_ = p.manager.install(ctx, programsOf(p.in.Config))
		}
	}()
	err := p.openVolume(ctx)
	<-fetched
	p.borrow(ctx, err == nil)
	if err != nil {
		return errors.Join(err, p.refreshFiles(&identity{}))
	}
	if self := (identity{p.volume, s.disk.Generation}); self != p.identity() || p.tls.Load() == nil {
		if err := p.refreshFiles(&self); err != nil {
			return err
		}
	}
	permits, err := p.manager.permits.get()
	if s.storeErr = err; permits != nil {
		s.permit, s.aborted = permits.Clusters[p.cluster], permits.Aborted[p.cluster]
	}
	s.asking, s.startFailed = errors.Is(err, errNotAsked) && time.Since(p.adopted) < permitWait, p.startFailed
	s.volume, s.backedUp = p.volume.ID, p.backups.Newest().Generation
	if time.Now().Before(p.coveredUntil) {
		s.covered = p.covered
	}
	return p.observeUnit(ctx)
}

func (p *pass) openVolume(ctx context.Context) (err error) {
	volumes, cloudErr := p.manager.cloud.get()
	if p.volume, err = volume.Find(volumes, p.cluster, p.want.Name); err != nil {
		if cloudErr != nil {
			return report.Because(report.CloudUnreachable, fmt.Errorf("list the cloud's volumes: %w", cloudErr))
		}
		return err
	}
	mounting, cancel := context.WithTimeout(ctx, mountTimeout)
	defer cancel()
	if err := p.manager.mounter.Mount(mounting, p.volume, p.mount); err != nil {
		// A volume that was taken away leaves a dead mount, which is in the way of its return.
		if report.CauseOf(err, "") == report.VolumeNotAttached && p.identity().volume.ID != "" {
			err = errors.Join(err, p.manager.supervisor.Stop(ctx, p.unitName()), p.manager.mounter.Unmount(p.mount))
		}
		return err
	}
	p.note(growth, report.VolumeUnusable, p.manager.mounter.Grow(mounting, p.volume)) // etcd runs either way
	return report.Because(report.VolumeUnusable, p.readDisk())
}

func (p *pass) readDisk() (err error) {
	s := &p.now
	if layout := p.naming().layout; layout.Has(p.volume.ID) {
		if err := p.inherit(layout); err != nil {
			return err
		}
	}
	if s.disk, err = openRecord(p.host, p.mount); err != nil || s.disk.Data == "" {
		return err
	}
	if s.hasLog, err = hasLog(p.memberDir(s.disk)); err != nil || !s.hasLog || s.disk.Started {
		return err
	}
	if err := p.host.Remove(filepath.Join(p.memberDir(s.disk), bootstrapFile)); err != nil {
		return err
	}
	s.disk.Started = true
	return p.saveDisk(s.disk)
}

func (p *pass) saveDisk(disk record) error {
	return report.Because(report.VolumeUnusable, save(p.host, filepath.Join(p.mount, recordFile), disk))
}

func (p *pass) observeUnit(ctx context.Context) (err error) {
	s := &p.now
	var skipped error
	p.programs, s.upgrade, skipped = choose(s.disk.Programs, programsOf(p.in.Config))
	l := p.launch(p.programs)
	if len(l.refused) > 0 {
		skipped = errors.Join(skipped, fmt.Errorf("etcd runs without %s, which the spec may not set", strings.Join(l.refused, ", ")))
	}
	p.note(settings, report.HostSettingFailed, skipped)
	process, err := p.manager.supervisor.Look(ctx, l.service)
	if err != nil {
		return err
	}
	if process.crash != nil {
		p.lastCrash = process.crash
	}
	s.running = process.running
	s.outdated = process.drifted || !holds(l.service.EnvFile, l.env) || !holds(filepath.Join(p.dir, stampFile), l.stamp)
	if s.outdated { // A restart is due anyway.
		process.overridden = nil
	}
	p.note(overrides, report.SettingsOverridden, process.overridden)
	s.down = process.crash != nil || time.Since(p.lastHealthy) > downAfter
	return nil
}

// learn adds the other members' answers to the observed state.
func (p *pass) learn() error {
	s := &p.now
	s.view = p.others.view
	var self *peer
	if s.view != nil && s.view.generation == s.disk.Generation && s.disk.Data != "" {
		self = s.view.find(s.name)
	}
	if self == nil || self.id != s.view.leader {
		p.leading.Store(nil)
	} else {
		p.leading.CompareAndSwap(nil, new(time.Now()))
	}
	if self == nil || !self.healthy {
		return nil
	}
	p.lastHealthy, p.lastCrash, s.down = time.Now(), nil, false
	p.lastQuorum = p.lastHealthy
	if s.disk.ID != 0 || self.address != p.manager.opts.Self.Address {
		return nil
	}
	s.disk.ID, s.disk.Before = self.id, nil
	return p.saveDisk(s.disk)
}

// launch is all that a start of etcd reads.
type launch struct {
	service service
	env     []byte
	refused []string
	// trust is the digest of the CAs, and stamp that of everything.
	trust, stamp []byte
}

func (p *pass) launch(programs []asset.Asset) launch {
	env, refused := p.environment(p.want, p.now.disk)
	l := launch{env: environmentFile(env), refused: refused, trust: trustDigest(p.in.Keys), service: service{
		Name: p.unitName(), Program: filepath.Join(p.manager.programDir(programs), "etcd"),
		Mount: p.mount, NoDisk: p.manager.opts.Disks == nil, Dir: p.memberDir(p.now.disk), EnvFile: filepath.Join(p.dir, envFile), Etc: p.etc(),
		CPUMillis: p.want.CPUMillis, MemoryBytes: p.want.MemoryBytes,
		Env: env, DropIns: p.in.Config.Host.DropIns(p.unitName()),
	}}
	l.stamp = fmt.Appendf(nil, "%x\n", sha256.Sum256(slices.Concat(l.service.unit(), l.env, l.trust)))
	return l
}

func trustDigest(keys *pki.Keys) []byte {
	return fmt.Appendf(nil, "%x\n", sha256.Sum256(slices.Concat(keys.Bundle(pki.EtcdClients), keys.Bundle(pki.EtcdPeers))))
}
