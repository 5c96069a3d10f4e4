package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/local/api"
	"github.com/keelson/keelson/internal/cloud/local/machine"
	"github.com/keelson/keelson/internal/protocol/iplist"
)

// slot orders the work on one machine.
type slot struct {
	sync.Mutex
	unwatch context.CancelFunc // set while the machine's present boot is watched
}

func (d *daemon) slot(id string) *slot {
	found, _ := d.slots.LoadOrStore(id, &slot{})
	return found.(*slot)
}

func (s *slot) stopWatching() {
	if s.unwatch != nil {
		s.unwatch()
		s.unwatch = nil
	}
}

// find returns a machine that is not on its way out.
func find(state *api.State, id string) (*api.Machine, error) {
	m := state.Machines[id]
	if m == nil {
		return nil, fmt.Errorf("cluster %s has no machine %q; it has: %s",
			state.Settings.Cluster, id, strings.Join(slices.Sorted(maps.Keys(state.Machines)), ", "))
	}
	if m.State == cloud.Terminating {
		return nil, fmt.Errorf("machine %s is being terminated", id)
	}
	return m, nil
}

func addressOf(record *api.Machine) netip.Addr {
	address, _ := netip.ParseAddr(record.Address) // No machine is created with a bad one.
	return address
}

func (d *daemon) openMachine(id string) (instance, error) {
	dir := d.dir.path("machines", id)
	return d.dir.driverOf(dir).Open(dir)
}

// tend settles a machine for which nobody waits, and keeps trying.
func (d *daemon) tend(id string) {
	for {
		err := d.settle(id, nil)
		if d.report("settle "+id, err); err == nil || !d.pause() {
			return
		}
	}
}

// settle makes a change to the record, if one is given, and makes the machine match it.
func (d *daemon) settle(id string, change func(*api.State) error) error {
	slot := d.slot(id)
	slot.Lock()
	defer slot.Unlock()
	// A machine that is still to be launched is launched first, so that changes find it made.
	if record := d.state().Machines[id]; record != nil && record.State == cloud.Pending {
		if err := d.launch(record); err != nil {
			return err
		}
	}
	if change != nil {
		if err := d.update(change); err != nil {
			return err
		}
	}
	return d.match(id, slot)
}

// edit settles a change to one machine's record.
func (d *daemon) edit(id string, change func(*api.Machine)) error {
	return d.settle(id, func(state *api.State) error {
		m, err := find(state, id)
		if err == nil {
			change(m)
		}
		return err
	})
}

func (d *daemon) match(id string, slot *slot) error {
	state := d.state()
	record := state.Machines[id]
	if record == nil {
		return nil
	}
	if record.State != cloud.Running {
		slot.stopWatching()
	}
	if record.State == cloud.Terminating {
		return d.destroy(record)
	}
	m, err := d.openMachine(id)
	if err != nil {
		return err
	}
	if err := d.network.Partition(addressOf(record), record.Partitioned); err != nil {
		return err
	}
	for _, volume := range state.Volumes {
		if volume.Holder == id {
			if err := m.Attach(api.Device(volume.ID), d.dir.path("volumes", volume.ID)); err != nil {
				return err
			}
		}
	}
	if record.State == cloud.Stopped {
		return m.Kill(d.ctx)
	}
	if !m.Running() {
		slot.stopWatching()
	}
	if err := m.Start(d.ctx); err != nil {
		return err
	}
	if slot.unwatch == nil {
		var boot context.Context
		boot, slot.unwatch = context.WithCancel(d.ctx)
		go d.watch(boot, id, m)
		go d.keepImages(boot, id)
	}
	return nil
}

// watch follows a machine that powers itself off or reboots.
func (d *daemon) watch(boot context.Context, id string, m instance) {
	reboot, err := m.Wait(boot)
	if boot.Err() != nil {
		return
	} else if err != nil {
		d.report("watch "+id, err)
		return
	}
	d.log.Info("machine went down by itself", "id", id, "reboot", reboot)
	d.report("follow "+id, d.settle(id, func(state *api.State) error {
		if record := state.Machines[id]; boot.Err() == nil && !reboot && record != nil && record.State == cloud.Running {
			record.State = cloud.Stopped
		}
		return nil
	}))
}

// launch makes and starts a pending machine. One that fails is given up, with the reason on its group.
func (d *daemon) launch(record *api.Machine) error {
	failure := d.create(record)
	if d.ctx.Err() != nil {
		return d.ctx.Err()
	}
	d.log.Info("launch", "id", record.ID, "group", record.Group, "address", record.Address, "error", failure)
	return d.update(func(state *api.State) error {
		m := state.Machines[record.ID]
		if m.Template = nil; m.State == cloud.Pending {
			m.State = cloud.Running
		}
		if failure != nil {
			m.State = cloud.Terminating
			if group := state.Groups[m.Group]; group != nil {
				failLaunch(group, failure, time.Now())
				group.RetryAt = time.Now().Add(retryPause)
			}
		}
		return nil
	})
}

func (d *daemon) create(record *api.Machine) error {
	dir, template := d.dir.path("machines", record.ID), record.Template
	m, err := d.openMachine(record.ID)
	if errors.Is(err, fs.ErrNotExist) {
		m, err = d.dir.driverFor(template).Create(d.ctx, dir, machine.Config{
			Name: record.ID, Image: template.Root, Address: addressOf(record), UserData: template.UserData, SSHKeys: template.SSHKeys,
			IPv6: iplist.V6.In(record.Addresses()) != "",
		})
	}
	if err != nil {
		return err
	}
	for i, disk := range template.Disks {
		file := fmt.Sprintf("%s/extra-%d", dir, i)
		if err := growFile(file, disk.GiB); err != nil {
			return err
		}
		if err := m.Attach(disk.Device, file); err != nil {
			return err
		}
	}
	return m.Start(d.ctx)
}

// shutDown gives a machine some time to power itself off. One that does not is killed anyway.
func (d *daemon) shutDown(m instance) {
	ctx, cancel := context.WithTimeout(d.ctx, 30*time.Second)
	defer cancel()
	if m.Running() && m.Command(ctx, false, "systemctl", "poweroff").Run() == nil {
		_, _ = m.Wait(ctx)
	}
}

// destroy frees a machine's volumes as soon as it is off, and forgets it last.
func (d *daemon) destroy(record *api.Machine) error {
	m, err := d.openMachine(record.ID)
	if err == nil {
		if record.ShuttingDown {
			d.shutDown(m)
		}
		if err = m.Kill(d.ctx); err == nil {
			d.report("keep the console of "+record.ID, d.keepConsole(record.ID, m))
			err = d.network.Partition(addressOf(record), false)
		}
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err != nil {
		return err
	}
	err = d.update(func(state *api.State) error {
		if m := state.Machines[record.ID]; m != nil {
			m.ShuttingDown = false
		}
		for _, volume := range state.Volumes {
			if volume.Holder == record.ID {
				volume.Holder, volume.HolderAddress = "", ""
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := os.RemoveAll(d.dir.path("machines", record.ID)); err != nil {
		return err
	}
	d.log.Info("terminated", "id", record.ID)
	return d.update(func(state *api.State) error {
		delete(state.Machines, record.ID)
		return nil
	})
}
