package access

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
)

const (
	// statusTimeout is how long protokube gets before the store's copy of its reports is used.
	statusTimeout        = 5 * time.Second
	protokubeDialTimeout = 3 * time.Second
)

// Keys reads the cluster's keys as they are now. A viewer gets only their public parts.
func (c *Cluster) Keys(ctx context.Context) (*pki.Keys, error) {
	keys, _, err := c.State.Keys().Get(ctx)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("cluster %s %w", c.Record.Name, ErrNotPublished)
	}
	return keys, err
}

// Outputs returns the addresses of the balancer, or without one, of the control-plane machines.
func (c *Cluster) Outputs(ctx context.Context) (cloud.Outputs, error) {
	outputs, _, err := c.State.Outputs().Get(ctx)
	if errors.Is(err, store.ErrNotFound) {
		return cloud.Outputs{}, fmt.Errorf("cluster %s %w", c.Record.Name, ErrNotPublished)
	}
	if err != nil {
		return cloud.Outputs{}, err
	}
	return outputs.Outputs, nil
}

// Admin returns a client of protokube, which the caller closes. A viewer's is refused all but Status.
func (c *Cluster) Admin(ctx context.Context) (*wire.Admin, error) {
	outputs, err := c.Outputs(ctx)
	if err != nil {
		return nil, err
	}
	keys, err := c.Keys(ctx)
	if err != nil {
		return nil, err
	}
	if len(outputs.Hosts.All()) > 1 {
		// If none answers, the first call says so.
		if conn, err := dialAny(ctx, outputs.Hosts, outputs.Protokube); err == nil {
			outputs.Protokube = conn.RemoteAddr().String()
			_ = conn.Close()
		}
	}
	if viewer, err := c.State.Viewer(ctx); viewer || err != nil {
		return c.viewerClient(outputs.Protokube, keys), err
	}
	return wire.NewAdminThrough(c.protokubeDialer(), outputs.Protokube, keys), nil
}

func (c *Cluster) protokubeDialer() wire.Dialer {
	return c.power.guard((&net.Dialer{Timeout: protokubeDialTimeout}).DialContext)
}

// Reports is what the protokubes say.
type Reports struct {
	report.Cluster
	// Stale is why no protokube answered, if none did. The reports are then the store's last copies,
	// each as old as its Time, and some may be from machines that are gone.
	Stale error
}

// Reports asks protokube, and falls back on the store.
func (c *Cluster) Reports(ctx context.Context) (Reports, error) {
	defer live.Await(ctx, "protokube")()
	admin, err := c.Admin(ctx)
	if err == nil {
		defer admin.Close()
		asking, cancel := context.WithTimeout(ctx, statusTimeout)
		defer cancel()
		var live report.Cluster
		if live, err = admin.Status(asking); err == nil {
			return Reports{Cluster: live}, nil
		}
	}
	stored, storeErr := c.StoredReports(ctx)
	return Reports{Cluster: stored, Stale: err}, storeErr
}

// StoredReports returns each protokube's last batch in the store. It leaves out those that cannot be read.
func (c *Cluster) StoredReports(ctx context.Context) (report.Cluster, error) {
	protokubes, _, err := c.State.Reports(ctx)
	return report.Cluster{Protokubes: protokubes}, err
}

// Booted reports whether a protokube has left a report in the store. Until then there is nobody behind
// the balancer to ask.
func (c *Cluster) Booted(ctx context.Context) (bool, error) {
	entries, err := c.State.Store.List(ctx, state.ReportsPrefix)
	return len(entries) > 0, err
}

// Poke asks the protokubes to read the store now. They poll it too, so a failure only costs a moment.
func (c *Cluster) Poke(ctx context.Context) {
	if booted, _ := c.Booted(ctx); !booted {
		return
	}
	admin, err := c.Admin(ctx)
	if err != nil {
		return
	}
	defer admin.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = admin.Poke(ctx)
}
