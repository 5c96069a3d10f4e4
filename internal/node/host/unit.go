package host

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/protocol/report"
)

// RunState says whether a unit should run.
type RunState string

// The run states. With the zero value a unit is never started or stopped.
const (
	Running RunState = "running"
	Stopped RunState = "stopped"
	// Once is for a unit that may end: it is started when its inputs change, and again if it failed.
	Once RunState = "once"
)

// Unit is a systemd unit. It restarts when its text, its Stamp or the declared content of one of its
// Inputs differs from that at its last start, or when it was started while an input had drifted.
type Unit struct {
	Name string // with its suffix
	// Content is the whole unit; nil for one that something else installs.
	Content []byte
	// DropIns maps file names, such as "10-keelson.conf", to their content. Others beside them stay.
	DropIns map[string][]byte
	// Secret keeps the unit's text from diffs, dumps and other users.
	Secret  bool
	Enabled bool
	State   RunState
	// Inputs are the files, links and programs that it reads when it starts. They are also needed.
	Inputs []engine.ID
	// Stamp stands for any other input.
	Stamp    string
	Requires []engine.ID
	// Cause, if set, marks the unit's errors.
	Cause report.Cause
}

// NeverStarted returns another's service with a drop-in that has systemd skip every start of it. The service need not exist.
func NeverStarted(name string) Unit {
	return Unit{Name: name, DropIns: map[string][]byte{"10-keelson.conf": UnitFile(Option{Section: "Unit", Name: "ConditionPathExists", Value: "!/"})}}
}

// UnitID is the ID of a Unit.
func UnitID(name string) engine.ID { return engine.ID("unit/" + name) }

// Unit declares a unit. Applying it waits for systemd's job, so for a unit of type notify or oneshot
// what needs it starts once it is ready or done.
func (h *Host) Unit(want Unit) engine.Resource {
	u := &unit{host: h, want: want, files: want.files(), links: want.enablingLinks()}
	var text []byte
	for _, file := range u.files {
		u.declared = append(u.declared, file.Path)
		text = fmt.Appendf(text, "%s %s\n", file.Path, digest(file.Content))
	}
	u.declared, u.digest = append(u.declared, u.links...), digest(text)
	return u
}

type unit struct {
	host     *Host
	want     Unit
	files    []File
	links    []string
	declared []string // the paths of files and links
	digest   string   // of files
}

func (u *unit) ID() engine.ID      { return UnitID(u.want.Name) }
func (u *unit) Needs() []engine.ID { return slices.Concat(u.want.Inputs, u.want.Requires) }
func (u *unit) Files() []File      { return u.files }
func (u *unit) Paths() []string    { return slices.Concat(u.declared, u.want.maskPaths()) }

func (u *unit) blame(err error) error {
	if u.want.Cause == "" {
		return err
	}
	return report.Because(u.want.Cause, err)
}

func (u *unit) stamp() map[engine.ID]string {
	stamp := map[engine.ID]string{u.ID(): u.digest, "stamp": u.want.Stamp}
	for _, id := range u.want.Inputs {
		if sum, ok := u.host.digests.Load(id); ok {
			stamp[id] = sum.(string)
		}
	}
	return stamp
}

func (u *unit) Plan(ctx context.Context) (*engine.Change, error) {
	h, stamp := u.host, u.stamp()
	made, _ := h.entry(u.ID())
	edits, err := u.compareDisk(made)
	if err != nil {
		return nil, err
	}
	if !edits.rewrite {
		h.verified.Store(u.ID(), h.Now())
	}
	state, err := h.Systemd.State(ctx, u.want.Name)
	if err != nil {
		return nil, engine.Transient(err)
	}
	_, why := u.job(state, made, stamp)
	// A crash may have come between a write and the reload.
	if reload := state.Load == "masked" && u.want.State != Stopped || made.Digest != u.digest; reload && len(edits.diff)+len(why) == 0 {
		why = []engine.Field{{Path: "loaded", From: "outdated", To: "current"}}
	}
	change := updated(append(edits.diff, why...)...)
	if change == nil {
		return nil, u.blame(u.fault(ctx, state))
	}
	if edits.fresh {
		change.Action = engine.Create
	}
	change.Apply = func(ctx context.Context) error { return u.blame(u.apply(ctx, edits, stamp)) }
	return change, nil
}

func (u *unit) loadedFromElsewhere(state UnitState) bool {
	return u.want.Content != nil && state.Fragment != "" && state.Fragment != path.Join(UnitDir, u.want.Name)
}

// fault reports what is wrong with a unit that needs nothing from us.
func (u *unit) fault(ctx context.Context, state UnitState) error {
	if u.loadedFromElsewhere(state) && u.want.State != Stopped {
		return fmt.Errorf("%s overrides %s; remove it, or use a drop-in", state.Fragment, path.Join(UnitDir, u.want.Name))
	}
	if u.want.State == Running && state.Sub == "auto-restart" {
		return u.host.UnitError(ctx, u.want.Name, state)
	}
	return nil
}

// job returns what systemd must do, if anything, and why.
func (u *unit) job(state UnitState, made entry, stamp map[engine.ID]string) (Job, []engine.Field) {
	switch want := u.want.State; {
	case want == Stopped && !state.Down():
		return Stop, []engine.Field{{Path: "state", From: state.Active, To: "inactive"}}
	case want == Stopped || want == "":
		return "", nil
	case state.Active == "failed", want == Running && state.Down():
		return Start, []engine.Field{{Path: "state", From: state.Active, To: "active"}}
	case made.Stamp == nil:
		return Restart, []engine.Field{{Path: "restart", To: "owed"}}
	}
	var why []engine.Field
	all := maps.Clone(made.Stamp)
	maps.Copy(all, stamp)
	for _, id := range slices.Sorted(maps.Keys(all)) {
		input, _ := u.host.entry(id)
		if made.Stamp[id] != stamp[id] {
			why = append(why, engine.Field{Path: "restart", To: string(id) + " changed"})
		} else if state.Invocation != made.Invocation && input.Stale.holds(state.Started) {
			why = append(why, engine.Field{Path: "restart", To: string(id) + " had drifted when it started"})
		}
	}
	if why == nil {
		return "", nil
	}
	return Restart, why
}

func (u *unit) apply(ctx context.Context, edits unitEdits, stamp map[engine.ID]string) error {
	h, id := u.host, u.ID()
	state, err := u.load(ctx, edits)
	if err != nil {
		return err
	}
	made, _ := h.entry(id)
	job, _ := u.job(state, made, stamp)
	switch job {
	case "":
		return nil
	case Stop:
		return h.submit(ctx, job, u.want.Name)
	}
	// Until the new stamp is saved nobody knows what the unit has read, also if the old inputs come back.
	if job == Restart || !maps.Equal(made.Stamp, stamp) {
		if err := h.record(id, func(e *entry) { e.Stamp = nil }); err != nil {
			return err
		}
	}
	jobErr := h.submit(ctx, job, u.want.Name)
	if jobErr != nil && !errors.Is(jobErr, ErrJobFailed) {
		return engine.Transient(jobErr)
	}
	if state, err = h.Systemd.State(ctx, u.want.Name); err != nil {
		return engine.Transient(err)
	}
	if jobErr != nil {
		jobErr = fmt.Errorf("%w: %w", jobErr, h.UnitError(ctx, u.want.Name, state))
		if u.want.State == Once {
			return jobErr // It has not had its one run.
		}
	}
	return errors.Join(jobErr, h.note(id, func(e *entry) { e.Stamp, e.Invocation = stamp, state.Invocation }))
}

// load brings the disk into sync and has systemd read it. The entry's Digest is that of the text
// which systemd has loaded, and is "changing" in between.
func (u *unit) load(ctx context.Context, edits unitEdits) (UnitState, error) {
	h, id := u.host, u.ID()
	old, owned := h.entry(id)
	err := h.record(id, func(e *entry) {
		for _, file := range edits.write {
			e.Paths = union(e.Paths, []string{file.Path})
		}
		e.Paths = union(e.Paths, edits.link)
		if edits.rewrite {
			e.Digest = "changing"
		}
	})
	if err == nil && edits.rewrite && len(edits.write) > 0 {
		stale := h.stalePeriod(id, edits.write[0].Path, old.Digest == u.digest)
		err = h.record(id, func(e *entry) { e.Stale = stale })
	}
	if err == nil {
		err = u.applyDisk(edits)
	}
	if err != nil {
		return UnitState{}, err
	}
	state, err := h.Systemd.State(ctx, u.want.Name)
	// A reload is slow, and systemd reads a unit that it has never seen without one. It does not notice that ours now hides the system's.
	if err == nil && (state.NeedsReload || state.Load != "loaded" || u.loadedFromElsewhere(state) || owned && (edits.rewrite || old.Digest != u.digest)) {
		if err = h.reload(ctx); err == nil {
			state, err = h.Systemd.State(ctx, u.want.Name)
		}
	}
	if err != nil {
		return state, engine.Transient(err)
	}
	return state, h.note(id, func(e *entry) { e.Digest = u.digest })
}
