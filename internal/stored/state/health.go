package state

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/versioned"
)

// MaxSerial bounds the serials that the control plane is believed to have, so that counting on cannot overflow.
const MaxSerial = 1 << 40

// Health is what a check of a cluster's part of the store found.
type Health struct {
	// Faults has at most one for each key.
	Faults []*Fault
	// Record is the cluster's, from its copy if need be. It is nil if neither can be read.
	Record *Record
	// Objects holds, by key, those objects with a copy that were read.
	Objects map[string]*Stored
	// Protokubes are the reports of this cluster's protokubes.
	Protokubes []report.Protokube

	cluster Cluster
	configs map[int][]*nodeconfig.Config
}

// Check looks for objects that are missing, unreadable or older. It compares each with its copy, with the objects that
// refer to it, and with what the protokubes have reported, in the store or in live. It changes nothing.
func (c Cluster) Check(ctx context.Context, live ...report.Protokube) (*Health, error) {
	// Whatever vouches for an object is read before it, so that a command which is writing does not look like damage.
	protokubes, unread, err := c.Reports(ctx)
	if err != nil {
		return nil, err
	}
	h := &Health{cluster: c, Objects: map[string]*Stored{}}
	if err := h.load(ctx, RecordKey); err != nil {
		return nil, err
	}
	if h.Record = Best[Record](h, RecordKey); h.Record != nil && h.Record.Deleting {
		return h, nil
	}
	if err := h.load(ctx, AssignmentsKey); err != nil {
		return nil, err
	}
	if err := h.load(ctx, slices.Concat(CopiedKeys(), h.namedRevisions())...); err != nil {
		return nil, err
	}
	h.Protokubes = slices.DeleteFunc(append(protokubes, live...), func(k report.Protokube) bool { return !h.ours(k) })
	if h.Record == nil && len(h.Faults) == 0 && !h.has(AssignmentsKey) && !h.has(KeysKey) {
		return h, nil // there is no cluster
	}
	h.checkPresence()
	h.configs = h.readConfigs()
	h.checkReferences()
	h.checkReports()
	h.Faults = append(h.Faults, unread...)
	return h, h.checkRest(ctx)
}

// load reads the objects that have not been read yet.
func (h *Health) load(ctx context.Context, keys ...string) error {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return h.Objects[key] != nil })
	loaded, checks := make([]*Stored, len(keys)), make([]error, len(keys))
	var reads errgroup.Group
	reads.SetLimit(16)
	for i, key := range keys {
		reads.Go(func() (err error) {
			if loaded[i], err = Load(ctx, h.cluster.Store, key); err == nil {
				checks[i] = loaded[i].Check()
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	for i, key := range keys {
		if h.Objects[key] = loaded[i]; !h.note(checks[i]) {
			return checks[i]
		}
	}
	return nil
}

// note records a Fault, unless its object has one. It returns false for any other error.
func (h *Health) note(err error) bool {
	fault, ok := errors.AsType[*Fault](err)
	if ok && h.Fault(fault.Key) == nil {
		h.Faults = append(h.Faults, fault)
	}
	return ok || err == nil
}

// Fault returns what is wrong with an object, or nil.
func (h *Health) Fault(key string) *Fault {
	if i := slices.IndexFunc(h.Faults, func(f *Fault) bool { return f.Key == key }); i >= 0 {
		return h.Faults[i]
	}
	return nil
}

// Best returns the latest content of an object that the store has: its own, or else its copy's. It may be nil.
func (h *Health) Best(key string) []byte {
	o := h.Objects[key]
	switch {
	case o == nil:
		return nil
	case o.Object.Version == "" || h.Fault(key) != nil && o.Check() != nil:
		return o.Spare()
	}
	return o.Object.Data
}

// Best is Health.Best, decoded.
func Best[T any](h *Health, key string) *T {
	v := new(T)
	if versioned.Decode(h.Best(key), Format, v) != nil {
		return nil
	}
	return v
}

func (h *Health) has(key string) bool { return h.Objects[key].Object.Version != "" }

// ours tells a report from one that an earlier cluster of the same name left. An earlier release's has no UID.
func (h *Health) ours(k report.Protokube) bool {
	if h.Record == nil {
		return true
	}
	if k.Holds == nil {
		return k.Time.After(h.Record.Created)
	}
	return k.Holds.UID == h.Record.UID
}

// namedRevisions returns the keys of the revisions that the assignments name.
func (h *Health) namedRevisions() (keys []string) {
	a := Best[Assignments](h, AssignmentsKey)
	if a == nil {
		return nil
	}
	numbers := map[int]bool{a.Published: true, a.AddonsHeld: true}
	for _, number := range a.Launch {
		numbers[number] = true
	}
	for _, target := range a.Targets {
		numbers[target.Revision] = true
	}
	delete(numbers, 0)
	for _, number := range slices.Sorted(maps.Keys(numbers)) {
		keys = append(keys, h.cluster.Revision(number).Key)
	}
	return keys
}

// Claims returns the stamps of an object that the protokubes say they have.
func (h *Health) Claims(key string) (stamps []versioned.Stamp) {
	for _, k := range h.Protokubes {
		if k.Holds != nil && k.Holds.Objects[key].Serial < MaxSerial {
			stamps = append(stamps, k.Holds.Objects[key].Stamp)
		}
	}
	return stamps
}

// Err returns an error that names every fault that is not minor, or nil.
func (h *Health) Err() error {
	damaged := slices.DeleteFunc(slices.Clone(h.Faults), func(f *Fault) bool { return f.Minor })
	if len(damaged) == 0 {
		return nil
	}
	return DamagedError(damaged)
}

// DamagedError lists the faults that stop a command.
type DamagedError []*Fault

func (e DamagedError) Error() string {
	var lines []string
	for _, f := range e {
		lines = append(lines, f.Describe())
	}
	return strings.Join(lines, "; ") + "; nothing was changed: " + RepairAdvice
}

// Protect brings the stamps, copies and views of the undamaged objects up to date. The caller holds the lock.
func (h *Health) Protect(ctx context.Context) error {
	for _, key := range slices.Sorted(maps.Keys(h.Objects)) {
		if h.Fault(key) != nil {
			continue
		}
		if err := h.Objects[key].Protect(ctx); err != nil {
			return fmt.Errorf("keep a copy of %s: %w", key, err)
		}
	}
	return h.cluster.RefreshViews(ctx)
}
