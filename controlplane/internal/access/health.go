package access

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
)

// holdingsTimeout is how long the protokubes get to say what they hold. Their reports in the store say it too, a moment later.
const holdingsTimeout = 2 * time.Second

// Health checks the cluster's part of the store as it is now.
func (c *Cluster) Health(ctx context.Context) (*state.Health, error) {
	return c.Check(ctx, c.liveProtokubes(ctx))
}

// Check is Health for a caller that has just asked the protokubes.
func (c *Cluster) Check(ctx context.Context, live []report.Protokube) (*state.Health, error) {
	raw := c.State
	if c.Damage != nil {
		raw = state.Open(c.Env.Store, c.Record.Name)
	}
	return raw.Check(ctx, live...)
}

// liveProtokubes asks the protokubes, because a store that was put back as a whole has old reports too.
func (c *Cluster) liveProtokubes(ctx context.Context) []report.Protokube {
	defer live.Await(ctx, "protokube")()
	if booted, _ := c.Booted(ctx); !booted {
		return nil
	}
	admin, err := c.Admin(ctx)
	if err != nil {
		return nil
	}
	defer admin.Close()
	ctx, cancel := context.WithTimeout(ctx, holdingsTimeout)
	defer cancel()
	live, _ := admin.Status(ctx) // a cluster that does not answer must still be open to repair
	return live.Protokubes
}

// Sound fails unless the store is fit to base a change on. Whatever changes a cluster, or plans to, calls it first.
func (c *Cluster) Sound(ctx context.Context) error {
	if c.sound {
		return nil
	}
	_, err := c.soundHealth(ctx)
	return err
}

func (c *Cluster) soundHealth(ctx context.Context) (*state.Health, error) {
	var health *state.Health
	err := c.Damage
	if err == nil {
		if health, err = c.Health(ctx); err == nil {
			err = health.Err()
		}
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("cluster %s: %w", c.Record.Name, err)
	case c.Env.Ours(health.Record) != nil:
		return nil, c.Env.Ours(health.Record)
	case health.Record != nil && health.Record.Deleting:
		return nil, fmt.Errorf("cluster %s is half deleted: run `keelson delete cluster %[1]s --yes` again", c.Record.Name)
	}
	return health, nil
}

// Ours fails while kOps can still have a cluster back, since any change but adoption's own could stand in the way of that.
func (e Env) Ours(record *state.Record) error {
	if e.Adopting || !record.Inheritance().Stage.Reversible() {
		return nil
	}
	return fmt.Errorf("cluster %s is being adopted, and takes no other change until `keelson adopt cluster %[1]s --commit --yes`; --abort gives it back to kOps", record.Name)
}

// damaged is a store that gives a damaged object's copy in its place, so that the commands which only read still work.
type damaged struct {
	store.Store
	health *state.Health
}

func (d damaged) Get(ctx context.Context, key string) (io.ReadCloser, store.Version, error) {
	fault, object := d.health.Fault(key), d.health.Objects[key]
	if fault == nil || object == nil {
		return d.Store.Get(ctx, key)
	}
	best := d.health.Best(key)
	if best == nil {
		return nil, "", fault
	}
	// No write can meet a condition on this version.
	return io.NopCloser(bytes.NewReader(best)), "damaged", nil
}
