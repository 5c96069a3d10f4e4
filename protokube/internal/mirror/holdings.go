package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/versioned"
	"github.com/keelson/keelson/protokube/internal/bell"
)

const handoverInterval = 2 * time.Second

// followed is a Copy of any type.
type followed interface {
	// content returns the object's key, and what is held of it. data is nil if nothing is.
	content() (key string, data []byte, held report.Held)
	require(map[string]versioned.Stamp)
}

func (c *Copy[T]) content() (string, []byte, report.Held) { return c.remote.Key, c.data, c.held }

func (c *Copy[T]) require(stamps map[string]versioned.Stamp) { c.elsewhere = stamps }

// holdings is what the mirror held after a pass. Nothing in it ever changes.
type holdings struct {
	report.Holdings
	objects state.Objects
}

func (m *Mirror) copies() []followed {
	all := []followed{m.record, m.assignments, m.keys, m.secrets, m.outputs}
	if m.enrolment != nil {
		all = append(all, m.enrolment)
	}
	return all
}

// Holdings says which writes of the store's objects the mirror has.
func (m *Mirror) Holdings() *report.Holdings { return &m.held.Load().Holdings }

func (m *Mirror) noteHoldings() {
	h := &holdings{report.Holdings{UID: m.uid, Objects: map[string]report.Held{}}, state.Objects{}}
	for _, c := range m.copies() {
		if key, data, held := c.content(); data != nil {
			h.Objects[key], h.objects[key] = held, data
		}
	}
	m.held.Store(h)
}

// learn reads, once, how far the other protokubes have come, those that are gone included. A new machine has no copy
// of its own by which to tell that an object went back together with the store's copy.
func (m *Mirror) learn(ctx context.Context) error {
	if m.learned {
		return nil
	}
	protokubes, _, err := m.remote.Reports(ctx)
	if err != nil {
		return fmt.Errorf("read %s: %w", state.ReportsPrefix, err)
	}
	for _, c := range m.copies() {
		key, _, _ := c.content()
		stamps := map[string]versioned.Stamp{}
		for _, k := range protokubes {
			if k.Holds != nil && k.Holds.UID == m.uid {
				stamps[k.Machine] = k.Holds.Objects[key].Stamp
			}
		}
		c.require(stamps)
	}
	m.learned = true
	return nil
}

// AnswerHandovers gives this machine's copies to each `keelson toolbox repair-store` that asks, until the context ends.
func (m *Mirror) AnswerHandovers(ctx context.Context, changes *bell.Watch, machineID string) {
	var answered store.Version
	for read := (time.Time{}); changes.Wait(ctx, read, handoverInterval, nil); {
		read = time.Now()
		call, cancel := context.WithTimeout(ctx, Timeout)
		// A store that cannot be read is reported by Refresh, and a request that cannot be read is no request.
		request, version, err := m.remote.HandoverRequest().Get(call)
		if err != nil {
			m.problems.Set("handover", "", nil)
		} else if version != answered {
			if err = m.remote.AnswerHandover(call, request, machineID, m.everything(call)); err == nil {
				answered = version
			}
			m.problems.Set("handover", report.StoreUnreadable, err)
		}
		if cancel(); err != nil && !errors.Is(err, store.ErrNotFound) && !errors.As(err, new(*state.Fault)) {
			read = time.Time{}
		}
	}
}

// everything returns the objects that the mirror holds, and the revisions that can be read from its disk.
func (m *Mirror) everything(ctx context.Context) state.Objects {
	all := maps.Clone(m.held.Load().objects)
	entries, _ := m.disk.List(ctx, state.RevisionsPrefix)
	for _, e := range entries {
		if data, _, err := store.Read(ctx, m.disk, e.Key); err == nil {
			all[e.Key] = data
		}
	}
	return all
}

// Blame gives the error of a damaged object its cause. Any other error is returned as it is.
func Blame(err error) error {
	if errors.As(err, new(*state.Fault)) {
		return report.Because(report.StoreDamaged, err)
	}
	return err
}
