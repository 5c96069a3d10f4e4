package etcd

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/protokube/internal/backup"
)

// do carries out a step. Each may be cut short at any point: the next pass sees what is left.
func (p *pass) do(ctx context.Context, todo step) error {
	switch todo.action {
	case rest:
		return p.tidy(ctx)
	case found:
		return p.found(ctx)
	case start:
		return p.start(ctx)
	case restart:
		return p.restart(ctx)
	case stop:
		return p.manager.supervisor.Stop(ctx, p.unitName())
	case retire:
		return p.retire(ctx)
	case goBack:
		if err := p.manager.supervisor.Stop(ctx, p.unitName()); err != nil {
			return err
		}
		return p.saveDisk(*p.now.disk.Before)
	case backUp:
		if err := p.padLog(ctx); err != nil {
			return report.Because(report.EtcdMemberDown, err)
		}
		if _, err := p.backups.Take(ctx, "before "+todo.says); err != nil && !errors.Is(err, backup.ErrEmpty) {
			return report.Because(report.BackupStale, fmt.Errorf("%s waits for a backup: %w", todo.says, err))
		}
		p.covered, p.coveredUntil = todo.says, time.Now().Add(coverFor)
	case add:
		return p.change(ctx, todo, p.add)
	case remove:
		return p.change(ctx, todo, func(ctx context.Context, c *client) error {
			_, err := c.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: todo.peer.id})
			return err
		})
	case promote:
		return p.change(ctx, todo, func(ctx context.Context, c *client) error {
			_, err := c.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: todo.peer.id})
			p.covered = ""
			return err
		})
	case moveLeader:
		return p.moveLeader(ctx, todo.peer)
	case keepWaiting:
		if todo.nudge {
			p.nudge(ctx)
		}
	}
	return nil
}

// change asks a healthy voter for a change of membership. etcd refuses some until its members have settled.
func (p *pass) change(ctx context.Context, todo step, f func(context.Context, *client) error) error {
	voter, err := p.others.voter(todo.peer.id)
	if err == nil {
		err = p.call(ctx, voter.address, callTimeout, f)
	}
	if err != nil {
		return report.Because(report.EtcdMemberDown, fmt.Errorf("%s: %s", todo.says, words(err)))
	}
	return nil
}

func (p *pass) moveLeader(ctx context.Context, to peer) error {
	return p.call(ctx, p.manager.opts.Self.Address, callTimeout, func(ctx context.Context, c *client) error {
		_, err := c.MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: to.id})
		return err
	})
}

// add enters this member as a learner. If the record is not written after it, the entry is removed and made again.
func (p *pass) add(ctx context.Context, c *client) error {
	generation := p.now.view.generation
	added, err := c.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{p.naming().peerURL(p.want.Name, generation)}, IsLearner: true})
	if err != nil {
		return err
	}
	peers := append(p.now.view.names(), p.want.Name)
	slices.Sort(peers)
	fresh := p.now.disk.withNewDir(generation, strconv.FormatUint(added.Member.ID, 16), peers, programsOf(p.in.Config))
	fresh.ID = added.Member.ID
	if err := p.host.WriteFile(filepath.Join(p.memberDir(fresh), bootstrapFile), bootstrapEnvironment(p.naming(), fresh, ""), 0o600); err != nil {
		return err
	}
	return p.saveDisk(fresh)
}

// start runs the version that last ran the data, so that on a new machine too an upgrade waits for its backup and
// its turn. If that version can no longer be fetched, the newer one is better than none.
func (p *pass) start(ctx context.Context) error {
	programs := p.programs
	if p.now.upgrade != "" && p.manager.install(ctx, p.now.disk.Programs) == nil {
		programs = p.now.disk.Programs
	}
	return p.launchWith(ctx, programs)
}

// launchWith starts the unit, or starts it again. The version reaches the volume before the program does.
func (p *pass) launchWith(ctx context.Context, programs []asset.Asset) error {
	if err := p.manager.install(ctx, programs); err != nil {
		return err
	}
	disk, l := p.now.disk, p.launch(programs)
	disk.Programs = programs
	stamp := filepath.Join(p.dir, stampFile)
	if err := errors.Join(p.saveDisk(disk), p.refreshFiles(nil), p.host.Remove(stamp), writeIfChanged(p.host, l.service.EnvFile, l.env)); err != nil {
		return err
	}
	p.lastHealthy, p.lastCrash = time.Now(), nil
	if err := p.manager.supervisor.Start(ctx, l.service); err != nil {
		return report.Because(report.EtcdMemberDown, err)
	}
	return errors.Join(writeIfChanged(p.host, filepath.Join(p.dir, trustFile), l.trust), p.host.WriteFile(stamp, l.stamp, 0o600))
}

func (p *pass) retire(ctx context.Context) error {
	if err := p.manager.supervisor.Stop(ctx, p.unitName()); err != nil {
		return err
	}
	if disk := p.now.disk; disk.Data != "" {
		p.log.Warn("etcd's data is set aside", "directory", p.memberDir(disk))
	}
	return p.saveDisk(p.now.disk.retired())
}

// tidy repairs the program of a member that runs and limits what it has set aside, or gives back the volume
// of one that has left for good.
func (p *pass) tidy(ctx context.Context) error {
	if p.now.disk.Data != "" {
		p.note(cleanup, report.VolumeUnusable, p.limitSetAside()) // etcd runs either way
		return p.manager.install(ctx, p.programs)
	}
	if !p.dropped {
		return nil
	}
	if err := errors.Join(p.refreshFiles(&identity{}), p.manager.mounter.Release(ctx, p.volume, p.mount)); err != nil {
		return err
	}
	return p.host.Remove(filepath.Join(p.dir, assignmentFile))
}
