package state

import (
	"context"
	"time"

	"github.com/keelson/keelson/internal/cloud"
)

// Bindings holds every machine that has joined, by ID. Only protokube writes it.
type Bindings struct {
	Version int `json:"version"`
	// Serial grows with each write.
	Serial   int                `json:"serial,omitempty"`
	Machines map[string]Binding `json:"machines"`
}

// Binding ties a machine, as the cloud recorded it, to the one key that may speak for it.
type Binding struct {
	cloud.Machine
	// Key is the digest of the public key.
	Key string `json:"key"`
	// Revision is the one that the machine was admitted with. It is its target until it is given another.
	Revision int       `json:"revision"`
	Joined   time.Time `json:"joined"`
	// Gone is when the cloud was found to list the machine no more.
	Gone time.Time `json:"gone,omitzero"`
}

// Bindings says which key speaks for which machine.
func (c Cluster) Bindings() Object[Bindings] { return Object[Bindings]{c.Store, "bindings.json"} }

// Joined returns the bindings as protokube sees them. Where hosts are enrolled, they follow from the Enrolment.
func (c Cluster) Joined(ctx context.Context) (*Bindings, error) {
	bindings, version, err := c.Bindings().GetOrZero(ctx)
	if err != nil || version != "" {
		return bindings, err
	}
	enrolment, _, err := c.Enrolment().GetOrZero(ctx)
	if err != nil {
		return nil, err
	}
	return &Bindings{Version: Format, Machines: enrolment.Bindings()}, nil
}

// Leader is held by the protokube that does the work of which there must be only one.
func (c Cluster) Leader() Object[Lease] { return Object[Lease]{c.Store, leaderKey} }

// Turn is held by the machine that is restarting a control-plane service.
func (c Cluster) Turn() Object[Lease] { return Object[Lease]{c.Store, "leases/turn.json"} }
