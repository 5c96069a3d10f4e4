// Package access opens a cluster for keelson's commands: its state, its cloud, protokube and the Kubernetes API.
package access

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"strings"
	"sync"

	"github.com/keelson/keelson/controlplane/internal/access/replicate"
	"github.com/keelson/keelson/controlplane/internal/live"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/sshclient"
	"github.com/keelson/keelson/internal/stored/pins"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/pkg/spec"
)

var (
	// ErrNoCluster means that the store has no such cluster.
	ErrNoCluster = errors.New("no such cluster")
	// ErrForeign means that the cluster is kOps', and may only be read or adopted.
	ErrForeign = errors.New("belongs to kOps: Keelson can show it with `get`, and changes it only by `adopt cluster`")
	// ErrNotPublished means that the cluster has a spec and nothing else: no revision, and nothing in a cloud.
	ErrNotPublished = errors.New("has not been created yet: run `keelson update cluster --yes`")
)

// Env is what all clusters of one store share.
type Env struct {
	Store     store.Store
	StoreURL  string
	Providers cloud.Providers
	Progress  io.Writer
	Release   Release
	SSH       *sshclient.Dialer
	Queue     *Queue
	// Adopting is set for the command that adopts a cluster, which alone may change it until that is committed.
	Adopting bool
	// Changing is set for a command that may change the clusters that it opens. Announce calls it.
	Changing func(ctx context.Context, name, uid string, cluster state.Cluster)
}

// Announce says that the command has come to a cluster of Keelson's, which it may be about to change. It may be repeated.
func (e Env) Announce(ctx context.Context, name, uid string) {
	if e.Changing != nil {
		e.Changing(ctx, name, uid, state.Open(e.Store, name))
	}
}

// Cluster is one cluster. Its methods are safe for concurrent use.
type Cluster struct {
	Env    Env
	State  state.Cluster
	Record *state.Record
	// Damage names the objects that were missing, unreadable or older when the cluster was opened.
	// State then reads their copies, and nothing may be changed.
	Damage error

	// sound is set while the lock is held, under which the store was checked.
	sound bool
	// replicas lies under State, and does nothing unless the machines keep replicas of the store.
	replicas  *replicate.Store
	power     *power
	mu        sync.Mutex
	revisions map[int]*state.Revision
}

// Open checks a cluster's part of the store, reads its record, and restarts its local cloud if that has died.
// It warns of each damaged object.
func (e Env) Open(ctx context.Context, name string) (*Cluster, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	s := state.Open(e.Store, name)
	if err := e.awaitTurn(ctx, s, name); err != nil {
		return nil, err
	}
	health, err := s.Check(ctx)
	if err == nil && health.Record == nil {
		if err = health.Err(); err == nil {
			// A config that cannot be read is not proof that there is none.
			if _, _, err = store.Read(ctx, s.Store, "config"); err == nil {
				return nil, fmt.Errorf("cluster %s in %s %w", name, e.StoreURL, ErrForeign)
			} else if errors.Is(err, store.ErrNotFound) {
				return nil, fmt.Errorf("%s in %s: %w", name, e.StoreURL, ErrNoCluster)
			}
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", name, err)
	}
	for _, fault := range health.Faults {
		fmt.Fprintf(e.Progress, "Warning: cluster %s: %v\n", name, fault)
	}
	return e.Checked(ctx, health), nil
}

// CheckName refuses a name that is not that of one folder of the store.
func CheckName(name string) error {
	if !fs.ValidPath(name) || strings.Contains(name, "/") {
		return fmt.Errorf("%q is not a cluster name", name)
	}
	return nil
}

// Checked is Open for a cluster that has been checked, and has a record.
func (e Env) Checked(ctx context.Context, health *state.Health) *Cluster {
	e.Announce(ctx, health.Record.Name, health.Record.UID)
	c := e.With(health.Record)
	viewer, _ := c.State.Viewer(ctx) // The check has just read the store.
	if viewer {
		c.LeaveReplicas()
	}
	for _, provider := range e.Providers {
		// What a viewer started would serve the machines with a viewer's rights.
		if revive := provider.Describe().Revive; revive != nil && !viewer {
			revive(ctx, health.Record.Name, health.Record.UID)
		}
	}
	if c.Damage = health.Err(); c.Damage != nil {
		c.State = c.State.Through(damaged{c.State.Store, health})
	}
	if health.Best(state.EnrolmentKey) != nil && !health.Record.Deleting {
		c.replicas.Enable()
		defer live.Await(ctx, "the control plane's replicas of the store")()
		c.replicas.Exchange(ctx)
	}
	return c
}

// With returns the cluster that a record describes, which need not be stored.
func (e Env) With(record *state.Record) *Cluster {
	stored := state.Open(e.Store, record.Name)
	replicas := replicate.New(stored, record.UID, e.Progress)
	power := newPower(func(ctx context.Context) ([]cloud.GroupStatus, error) { return e.groups(ctx, record) })
	return &Cluster{Env: e, State: stored.Through(replicas), Record: record, replicas: replicas, power: power, revisions: map[int]*state.Revision{}}
}

// Replicated returns the cluster's folder as it is, also if it is damaged. A write to it reaches the machines' replicas.
func (c *Cluster) Replicated() state.Cluster { return c.State.Through(c.replicas) }

// LeaveReplicas keeps all later changes of the store from the machines' replicas, if they have any.
func (c *Cluster) LeaveReplicas() { c.replicas.Disable() }

// Current fails unless the store still holds the spec that c was opened with. A command that waited for the lock
// asks it, so that it neither undoes the change of the one before it nor revives a deleted cluster.
func (c *Cluster) Current(ctx context.Context) error {
	now, _, err := c.State.Record().Get(ctx)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return fmt.Errorf("cluster %s was deleted meanwhile", c.Record.Name)
	case err == nil && (now.UID != c.Record.UID || now.Documents != c.Record.Documents):
		return fmt.Errorf("cluster %s was %w, %s; run the command again", c.Record.Name, store.ErrConflict, now.Author)
	}
	return err
}

// Revision reads a revision, once. The caller must not change it.
func (c *Cluster) Revision(ctx context.Context, number int) (*state.Revision, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if revision, ok := c.revisions[number]; ok {
		return revision, nil
	}
	revision, _, err := c.State.Revision(number).Get(ctx)
	if err != nil {
		return nil, fmt.Errorf("revision %d: %w", number, err)
	}
	c.revisions[number] = revision
	return revision, nil
}

// Published returns the current revision.
func (c *Cluster) Published(ctx context.Context) (*state.Revision, error) {
	assignments, _, err := c.State.Assignments().GetOrZero(ctx)
	if err != nil {
		return nil, err
	}
	if assignments.Published == 0 {
		return nil, fmt.Errorf("cluster %s %w", c.Record.Name, ErrNotPublished)
	}
	return c.Revision(ctx, assignments.Published)
}

// Infra opens the cluster's cloud as the published revision describes it, whatever was edited since.
func (c *Cluster) Infra(ctx context.Context) (cloud.Infra, error) {
	revision, err := c.Published(ctx)
	if err != nil {
		return nil, err
	}
	return c.Connect(ctx, revision.Cluster)
}

// Connect opens the cluster's cloud for a completed spec.
func (c *Cluster) Connect(ctx context.Context, completed *spec.Cluster) (cloud.Infra, error) {
	return c.ConnectPinned(ctx, completed, nil)
}

// ConnectPinned is Connect for an update, in which versions picks those of the cloud's own addons.
func (c *Cluster) ConnectPinned(ctx context.Context, completed *spec.Cluster, versions *pins.Chooser) (cloud.Infra, error) {
	provider, ok := c.Env.Providers[completed.Spec.CloudProvider]
	if !ok {
		return nil, fmt.Errorf("this release cannot build clusters on %s; it can on: %s",
			completed.Spec.CloudProvider, strings.Join(c.Env.Providers.Names(), ", "))
	}
	connect := provider.Connect
	if enroller, ok := provider.(state.Enroller); ok {
		connect = func(ctx context.Context, ref cloud.Ref) (cloud.Infra, error) {
			return enroller.ConnectStore(ctx, ref, c.State)
		}
	}
	if provider.Describe().Lacks.Store {
		c.replicas.Enable()
	}
	infra, err := connect(ctx, cloud.Ref{
		Name:      c.Record.Name,
		UID:       c.Record.UID,
		StoreURL:  under(c.Env.StoreURL, c.Record.Name),
		Spec:      completed,
		Inherited: c.Record.Inheritance(),
		Pins:      versions,
		Progress:  c.Env.Progress,
		SSH:       c.Env.SSH,
	})
	if lacks := provider.Describe().Lacks; err == nil && (lacks.Disks || lacks.Balancer) {
		infra = lacking{infra, lacks, completed, c.State}
	}
	return infra, err
}

// under returns the URL of a directory in a store. A bucket's URL may end in a query.
func under(url, dir string) string {
	if base, query, ok := strings.Cut(url, "?"); ok && strings.Contains(base, "://") {
		return strings.TrimRight(base, "/") + "/" + dir + "?" + query
	}
	return url + "/" + dir
}

// Author names the person who runs this command, as user@host.
func Author() string {
	name := os.Getenv("SUDO_USER")
	if current, err := user.Current(); name == "" && err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // a label for people: better incomplete than a failed command
	return name + "@" + host
}

// Locked runs f while this command holds the cluster's lock. If the lock is lost, f's context ends
// and c.State refuses writes. Nothing but f may use c meanwhile. If the store is damaged, f is not run.
func (c *Cluster) Locked(ctx context.Context, purpose string, f func(ctx context.Context) error) error {
	if c.Damage != nil {
		return c.Sound(ctx)
	}
	return c.LockedUnchecked(ctx, purpose, func(ctx context.Context) error {
		health, err := c.soundHealth(ctx)
		if err == nil {
			err = health.Protect(ctx)
		}
		if err != nil {
			return err
		}
		c.sound = true
		defer func() { c.sound = false }()
		return f(ctx)
	})
}

// LockedUnchecked is Locked for the commands that deal with a damaged store themselves.
func (c *Cluster) LockedUnchecked(ctx context.Context, purpose string, f func(ctx context.Context) error) error {
	if err := c.Operator(ctx); err != nil {
		return err
	}
	held, err := c.Env.acquire(ctx, c.State, purpose)
	if err != nil {
		return fmt.Errorf("cluster %s: %w", c.Record.Name, err)
	}
	unguarded := c.State
	c.State.Store = held.Guard(unguarded.Store)
	err = f(held.Context())
	c.State = unguarded
	if err == nil {
		err = c.replicas.Flush(held.Context())
	}
	if lost := held.Err(); err != nil && errors.Is(lost, state.ErrLockLost) {
		err = lost
	}
	if releaseErr := held.Release(); releaseErr != nil {
		fmt.Fprintf(c.Env.Progress, "Warning: the lock will expire by itself: %v\n", releaseErr)
	}
	return err
}
