package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/local/api"
)

// growFile makes a sparse file at least this large.
func growFile(path string, gib int) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil && info.Size() < int64(gib)<<30 {
		err = file.Truncate(int64(gib) << 30)
	}
	return errors.Join(err, file.Close())
}

func findVolume(state *api.State, id string) (*api.Volume, error) {
	if volume := state.Volumes[id]; volume != nil {
		return volume, nil
	}
	return nil, fmt.Errorf("cluster %s has no volume %q", state.Settings.Cluster, id)
}

func held(volume *api.Volume) error {
	return fmt.Errorf("volume %s is %w, %s", volume.ID, cloud.ErrHeld, volume.Holder)
}

// putVolume makes a member's volume or grows it. A machine sees the new size after its next start.
func (d *daemon) putVolume(_ context.Context, wanted api.Volume) error {
	return d.update(func(state *api.State) error {
		volume := state.VolumeOf(wanted.Etcd, wanted.Member)
		if volume == nil {
			volume, wanted.ID = &wanted, newID("vol-", state.Volumes)
			state.Volumes[volume.ID] = volume
		}
		volume.GiB = max(volume.GiB, wanted.GiB)
		return growFile(d.dir.path("volumes", volume.ID), volume.GiB)
	})
}

func (d *daemon) deleteVolume(_ context.Context, id string) error {
	known := false
	err := d.update(func(state *api.State) error {
		volume := state.Volumes[id]
		if known = volume != nil; known && volume.Holder != "" {
			return held(volume)
		}
		delete(state.Volumes, id)
		return nil
	})
	if err != nil || !known {
		return err
	}
	return os.RemoveAll(d.dir.path("volumes", id))
}

// wipeVolume blanks a volume. A running holder is power-cycled around that, or its page cache
// would write the old file system back.
func (d *daemon) wipeVolume(_ context.Context, id string) error {
	volume, err := findVolume(d.state(), id)
	if err != nil {
		return err
	}
	holder := volume.Holder
	slot := d.slot(holder)
	slot.Lock()
	defer slot.Unlock()
	if m, err := d.openMachine(holder); holder != "" && err == nil {
		slot.stopWatching()
		if err := m.Kill(d.ctx); err != nil {
			return err
		}
	}
	err = d.update(func(state *api.State) error {
		if now := state.Volumes[id]; now == nil || now.Holder != holder {
			return fmt.Errorf("volume %s has just moved; run the command again", id)
		}
		path := d.dir.path("volumes", id)
		return errors.Join(os.Truncate(path, 0), growFile(path, volume.GiB))
	})
	return errors.Join(err, d.match(holder, slot))
}

func (d *daemon) attach(ctx context.Context, id string) error {
	self := caller(ctx)
	return d.settle(self.ID, func(state *api.State) error {
		volume, err := findVolume(state, id)
		switch {
		case err != nil:
			return err
		case volume.Holder == self.ID:
			return nil
		case volume.Holder != "":
			return held(volume)
		case volume.Zone != self.Zone:
			return fmt.Errorf("volume %s is in zone %s, and machine %s in %s", id, volume.Zone, self.ID, self.Zone)
		}
		if _, err := find(state, self.ID); err != nil {
			return err
		}
		volume.Holder, volume.HolderAddress = self.ID, self.Address
		return state.Fault(api.FaultAttach, id, self.ID, self.Group)
	})
}

// release detaches first: a crash in between leaves a volume that is held, never one that is shared.
func (d *daemon) release(ctx context.Context, id string) error {
	self := caller(ctx)
	slot := d.slot(self.ID)
	slot.Lock()
	defer slot.Unlock()
	if volume := d.state().Volumes[id]; volume == nil || volume.Holder != self.ID {
		return nil
	}
	m, err := d.openMachine(self.ID)
	if err != nil {
		return err
	}
	if err := m.Detach(d.ctx, api.Device(id)); err != nil {
		return err
	}
	return d.update(func(state *api.State) error {
		state.Volumes[id].Holder, state.Volumes[id].HolderAddress = "", ""
		return nil
	})
}
