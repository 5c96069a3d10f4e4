package state

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/versioned"
)

// checkPresence finds the objects that went together with their copies, or never had one.
func (h *Health) checkPresence() {
	needed := append(h.namedRevisions(), RecordKey)
	if h.Best(AssignmentsKey) != nil {
		needed = append(needed, KeysKey, JoinKey)
	}
	if h.Record != nil && h.Record.EtcdPermitted {
		needed = append(needed, AssignmentsKey, KeysKey, JoinKey, OutputsKey)
	}
	for _, key := range needed {
		if !h.has(key) {
			h.note(&Fault{Key: key, Damage: Missing})
		}
	}
}

// readConfigs returns the node configs of the revisions that are in use and can be read, by the revision's number.
func (h *Health) readConfigs() map[int][]*nodeconfig.Config {
	configs := map[int][]*nodeconfig.Config{}
	for _, key := range h.namedRevisions() {
		if r := Best[Revision](h, key); r != nil {
			for _, name := range slices.Sorted(maps.Keys(r.Groups)) {
				if config := r.Groups[name].Config; config != nil {
					configs[r.Number] = append(configs[r.Number], config)
				}
			}
		}
	}
	return configs
}

// checkReferences finds the objects that lack what another one relies on.
func (h *Health) checkReferences() {
	secrets := Best[Secrets](h, SecretsKey)
	for _, number := range slices.Sorted(maps.Keys(h.configs)) {
		for _, config := range h.configs[number] {
			refs := []*nodeconfig.SecretRef{config.Containerd.Credentials}
			if config.Control != nil {
				refs = append(refs, &config.Control.Encryption)
			}
			for _, ref := range refs {
				switch {
				case ref == nil || ref.ID == "":
				case secrets == nil:
					h.note(&Fault{Key: SecretsKey, Damage: Missing})
				case !slices.ContainsFunc(secrets.Values, func(s Secret) bool { return s.SecretRef == *ref }):
					h.note(older(SecretsKey, "it lacks the value %s of %s, which revision %d uses", ref.ID, ref.Name, number))
				}
			}
		}
	}
	// A rotation puts a CA in the join file before that CA issues.
	keys, join := Best[pki.Keys](h, KeysKey), Best[nodeconfig.Join](h, JoinKey)
	if keys == nil || join == nil || strings.Contains(join.CA, keys.Primary(pki.Wire).Public) {
		return
	}
	for _, pair := range keys.Sets[pki.Wire] {
		if strings.Contains(join.CA, pair.Public) {
			h.note(older(JoinKey, "it lacks the CA that %s issues from", KeysKey))
			return
		}
	}
	if h.Fault(KeysKey) != nil || h.Fault(JoinKey) != nil {
		return
	}
	if caTime(join.CA).After(caTime(keys.Primary(pki.Wire).Public)) {
		h.note(older(KeysKey, "%s has a later CA", JoinKey))
	} else {
		h.note(older(JoinKey, "%s has a later CA", KeysKey))
	}
}

// caTime returns when the first certificate of a bundle was made, or zero.
func caTime(bundle string) time.Time {
	ca, err := pki.ParseCertificate([]byte(bundle))
	if err != nil {
		return time.Time{}
	}
	return ca.NotBefore
}

// checkReports finds the objects that went back together with their copies.
func (h *Health) checkReports() {
	for _, k := range h.Protokubes {
		witness := fmt.Sprintf("the control-plane machine %.40q", k.Machine)
		a := Best[Assignments](h, AssignmentsKey)
		if a != nil && a.Published < k.Published && versioned.StampOf(h.Best(AssignmentsKey)).Serial == 0 {
			h.note(older(AssignmentsKey, "it publishes revision %d, and %s has %d", a.Published, witness, k.Published))
		}
		if k.Holds == nil {
			continue
		}
		for _, key := range CopiedKeys() {
			held, holds := k.Holds.Objects[key]
			switch stamp := versioned.StampOf(h.Objects[key].Object.Data); {
			case !holds || held.Serial >= MaxSerial:
			case !h.has(key):
				h.note(&Fault{Key: key, Damage: Missing})
			case held.Refused != nil && *held.Refused == stamp:
				h.note(older(key, "%s has a later one", witness))
			default:
				h.note(Reaches(key, stamp, held.Stamp, witness))
			}
		}
	}
}

// checkRest looks at the objects whose faults are minor.
func (h *Health) checkRest(ctx context.Context) error {
	before := len(h.Faults)
	err := errors.Join(h.checkOldRevisions(ctx), h.checkPrograms(ctx), h.checkProtokubes(ctx))
	for _, f := range h.Faults[before:] {
		f.Minor = true
	}
	return err
}

// checkOldRevisions reads, of the revisions that are not in use, only those that a listing shows to differ from their copies.
func (h *Health) checkOldRevisions(ctx context.Context) error {
	sizes := map[string]int64{}
	for prefix, sign := range map[string]int64{"": 1, CopiesPrefix: -1} {
		entries, err := h.cluster.Store.List(ctx, prefix+RevisionsPrefix)
		if err != nil {
			return err
		}
		for _, e := range entries {
			sizes[strings.TrimPrefix(e.Key, prefix)] += sign * (e.Size + 1)
		}
	}
	maps.DeleteFunc(sizes, func(_ string, difference int64) bool { return difference == 0 })
	return h.load(ctx, slices.Sorted(maps.Keys(sizes))...)
}

// Programs returns, by key, the builds of nodeup and protokube that the revisions in use have in the store.
func (h *Health) Programs() map[string]asset.Asset {
	programs := map[string]asset.Asset{}
	for _, configs := range h.configs {
		for _, config := range configs {
			for _, a := range config.Assets {
				if slices.Contains(a.URLs, a.SHA256) && (a.Name == asset.Nodeup || a.Name == asset.Protokube) {
					programs[AssetsPrefix+a.SHA256] = a
				}
			}
		}
	}
	return programs
}

// checkPrograms goes by sizes. A machine verifies the digest before it installs a program.
func (h *Health) checkPrograms(ctx context.Context) error {
	entries, err := h.cluster.Store.List(ctx, AssetsPrefix)
	if err != nil {
		return err
	}
	programs := h.Programs()
	for _, key := range slices.Sorted(maps.Keys(programs)) {
		a := programs[key]
		if i := slices.IndexFunc(entries, func(e store.Entry) bool { return e.Key == key }); i < 0 {
			h.note(&Fault{Key: key, Damage: Missing, Detail: "new machines need it: it is " + a.Name + " " + a.Version})
		} else if a.Size != 0 && entries[i].Size != a.Size {
			h.note(&Fault{Key: key, Damage: Unreadable, Detail: fmt.Sprintf("it has %d bytes, and %s %s has %d", entries[i].Size, a.Name, a.Version, a.Size)})
		}
	}
	return nil
}

// checkProtokubes looks at the lock and at what protokube writes. A lease or a lock that is missing is free.
func (h *Health) checkProtokubes(ctx context.Context) error {
	c := h.cluster
	var leader, turn, lock, permits, bindings, repairs error
	var version, enrolled store.Version
	var reads sync.WaitGroup
	reads.Go(func() { _, enrolled, _ = c.Enrolment().GetOrZero(ctx) }) // Its own faults are noted with the other copied objects.
	reads.Go(func() { _, _, leader = c.Leader().GetOrZero(ctx) })
	reads.Go(func() { _, _, turn = c.Turn().GetOrZero(ctx) })
	reads.Go(func() { _, _, lock = c.Lock().object().GetOrZero(ctx) })
	reads.Go(func() { _, _, repairs = c.Repairs().GetOrZero(ctx) })
	reads.Go(func() { permits = h.checkPermits(ctx) })
	reads.Go(func() { _, version, bindings = c.Bindings().GetOrZero(ctx) })
	reads.Wait()
	if bindings == nil && version == "" && enrolled == "" && len(report.Cluster{Protokubes: h.Protokubes}.Agents()) > 0 {
		bindings = &Fault{Key: c.Bindings().Key, Damage: Missing, Detail: "a running protokube writes it again"}
	}
	for _, err := range []error{leader, turn, lock, permits, bindings, repairs} {
		if !h.note(err) && !errors.Is(err, versioned.ErrNewer) {
			return err
		}
	}
	return nil
}

// checkPermits compares etcd's permits with the generations that have had a quorum. protokube writes them too, so they have no copy.
func (h *Health) checkPermits(ctx context.Context) error {
	object := h.cluster.EtcdPermits()
	permits, version, err := object.GetOrZero(ctx)
	switch {
	case err != nil || h.Record == nil || !h.Record.EtcdPermitted:
		return err
	case version == "":
		return &Fault{Key: object.Key, Damage: Missing}
	case permits.UID != h.Record.UID:
		return older(object.Key, "it is of another cluster")
	}
	for _, k := range h.Protokubes {
		for _, etcd := range k.Etcd {
			p := permits.Clusters[etcd.Cluster]
			if p != nil && etcd.Quorum && (p.Generation < etcd.Generation || p.Generation == etcd.Generation && !p.Formed()) {
				return older(object.Key, "generation %d of etcd %.40q has formed since", etcd.Generation, etcd.Cluster)
			}
		}
	}
	return nil
}
