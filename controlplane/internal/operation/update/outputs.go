package update

import (
	"context"
	"fmt"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
)

// StoreOutputs tells the machines what the cloud chose, and permits a new cluster's etcd to form.
func StoreOutputs(ctx context.Context, c *access.Cluster, infra cloud.Infra) error {
	outputs, err := infra.Outputs(ctx)
	if err != nil {
		return fmt.Errorf("read the cloud's outputs: %w", err)
	}
	stored := state.Outputs{Version: state.Format, Outputs: outputs}
	_, err = c.State.Outputs().Update(ctx, func(o *state.Outputs) error {
		*o = stored
		return nil
	})
	if err != nil {
		return err
	}
	_, err = c.State.Join().Update(ctx, func(j *nodeconfig.Join) error {
		stored.FillJoin(j)
		return nil
	})
	if err != nil {
		return err
	}
	// The record, not the permit, remembers this step: a permit that has gone missing is never written again.
	record, _, err := c.State.Record().Get(ctx)
	if err != nil || record.EtcdPermitted {
		return err
	}
	restores, err := c.State.FirstRestores(ctx, record)
	if err != nil {
		return err
	}
	if record.Adoption != nil {
		outputs.Volumes = nil // Its etcd has formed already, so no volume gets a permit.
	}
	if err := c.State.PermitEtcdFrom(ctx, record.UID, outputs.Volumes, restores); err != nil {
		return fmt.Errorf("permit etcd to form: %w", err)
	}
	_, err = c.State.Record().Update(ctx, func(r *state.Record) error {
		r.EtcdPermitted = true
		return nil
	})
	return err
}
