// Package cluster reads the documents of one cluster: it classes every field, fills in the
// defaults and checks the whole, without a store, a cloud or a network.
package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/controlplane/internal/spec/schema"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/pkg/spec"
)

// Set is one cluster's documents, and a completed view of their honoured fields.
// The view is sound only if the report that came with it has no errors.
type Set struct {
	Cluster *spec.Cluster
	Groups  []*spec.InstanceGroup // sorted by name
	SSHKeys []string
	// Cloud describes the cloud that the Cluster names.
	Cloud cloud.Description
	// ReleaseURL is where Kubernetes' files are, if kubernetesVersion is a URL.
	ReleaseURL string
	// Scheduler holds the fields of a KubeSchedulerConfiguration document.
	Scheduler spec.Settings
	// Objects are the documents of other kinds, which are applied to the cluster.
	Objects   []*document.Document
	Documents []*document.Document
	// Conflicts are the settings that contradict the rest of the spec, or collide with what is Keelson's own.
	// They are errors, except in a cluster whose machines have them already, and so are kept apart from the report.
	Conflicts []document.Problem

	opts Options
}

// Report holds all that is to be said about a spec.
type Report schema.Report

// Err returns the report's errors as one, or nil.
func (r *Report) Err() error {
	errs := make([]error, len(r.Errors))
	for i, p := range r.Errors {
		errs[i] = p
	}
	return errors.Join(errs...)
}

// Add appends another report.
func (r *Report) Add(other *Report) {
	r.Errors = append(r.Errors, other.Errors...)
	r.Unsupported = append(r.Unsupported, other.Unsupported...)
	r.Warnings = append(r.Warnings, other.Warnings...)
}

// Stage says how finished a spec must be. What a stage lets pass is a warning.
type Stage int

// The stages.
const (
	// Final is a spec that a cluster can be built from.
	Final Stage = iota
	// Edited lets a control-plane group be without an etcd member, as it is between two edits.
	Edited
	// Partial also lets groups be missing, as they are while files are stored one by one.
	Partial
)

// Options configures Parse.
type Options struct {
	Providers cloud.Providers
	Stage     Stage
	services  string // see KeepServices
	charts    bool   // see checkCharts
	// NoCloudDefaults leaves out the defaults that the cloud would add, and the check of its limits.
	NoCloudDefaults bool
	// Running is the version of Kubernetes that the cluster has, if it exists. A spec that names none keeps it.
	Running string
	// Now, if set, has a version of Kubernetes that is past its end of life draw a warning.
	Now time.Time
}

// Stored parses a cluster's documents as the store holds them.
// Their lines are those of `get all -o yaml`.
func Stored(name, documents string) ([]*document.Document, error) {
	return document.ParseStored(name+" (stored)", []byte(documents))
}

// Read is Parse for a stored spec.
func Read(name, documents string, opts Options) (*Set, *Report) {
	docs, err := Stored(name, documents)
	if p, ok := errors.AsType[document.Problem](err); ok {
		return &Set{}, &Report{Errors: []document.Problem{p}}
	}
	return Parse(docs, opts)
}

// Parse completes and checks one cluster's documents, and reports all problems at once.
func Parse(docs []*document.Document, opts Options) (*Set, *Report) {
	c := &checker{Set: &Set{Documents: docs, opts: opts}, sources: map[*spec.InstanceGroup]place{}}
	c.decode()
	if c.Cluster == nil {
		c.checkAlone()
	} else {
		c.checkCloud()
		if c.complete(); c.tooMuchInherited() {
			return c.Set, c.report.tidy()
		}
		c.check()
		c.completeForCloud()
		c.checkCharts()
	}
	c.Conflicts = c.conflicts()
	// A flag that is refused is not also "passed on".
	c.report.Warnings = slices.DeleteFunc(c.report.Warnings, func(w document.Problem) bool {
		return slices.ContainsFunc(c.Conflicts, func(p document.Problem) bool { return p.File == w.File && p.Line == w.Line && p.Path == w.Path })
	})
	return c.Set, c.report.tidy()
}

// Check reports on the documents of any number of clusters. A Cluster may come without any of its groups, and groups without it.
func Check(docs []*document.Document, providers cloud.Providers, now time.Time) *Report {
	all := &Report{}
	noCluster, byCluster := len(OfKind(docs, spec.KindCluster)) == 0, Split(docs, "")
	for _, name := range slices.Sorted(maps.Keys(byCluster)) {
		if len(all.Errors) > document.MaxProblems {
			break
		}
		own := byCluster[name]
		opts := Options{Providers: providers, Now: now, charts: true}
		if len(OfKind(own, spec.KindInstanceGroup)) == 0 || noCluster {
			opts.Stage = Partial
		}
		set, report := Parse(own, opts)
		all.Add(report)
		all.Errors = append(all.Errors, set.Conflicts...)
	}
	return all.tidy()
}

// checker holds the state of one Parse.
type checker struct {
	*Set
	report  Report
	spec    place // the Cluster document's spec
	sources map[*spec.InstanceGroup]place
}

// place is a path in a document, at which problems can be reported.
type place struct {
	report *Report
	doc    *document.Document
	path   string
}

func (p place) at(path string) place {
	p.path = strings.TrimPrefix(p.path+"."+path, ".")
	return p
}

func (p place) key(key string) place {
	p.path = document.Key(p.path, key)
	return p
}

func (p place) index(i int) place {
	p.path = document.Index(p.path, i)
	return p
}

// node returns what the document has here, or nil.
func (p place) node() *yaml.Node { return p.doc.At(p.path) }

// spelling is key for another program's key, which the document may have in another case.
func (p place) spelling(key string) place { return p.key(document.Spelling(p.node(), key)) }

func (p place) problem(format string, args ...any) document.Problem {
	return p.doc.Problem(p.path, format, args...)
}

// add stops at the limit, because finding a path's line is a search.
func (p place) add(to *[]document.Problem, format string, args ...any) {
	if len(*to) <= document.MaxProblems {
		*to = append(*to, p.problem(format, args...))
	}
}

func (p place) errorf(format string, args ...any) { p.add(&p.report.Errors, format, args...) }

func (p place) warnf(format string, args ...any) { p.add(&p.report.Warnings, format, args...) }

func (p place) unsupportedf(format string, args ...any) {
	p.add(&p.report.Unsupported, "not supported: "+format, args...)
}

// check reports err, if there is one.
func (p place) check(err error) {
	if err != nil {
		p.errorf("%v", err)
	}
}

// unfinished reports what is an error unless the spec may be at the given stage.
func (c *checker) unfinished(stage Stage, p place, format string, args ...any) {
	if c.opts.Stage >= stage {
		p.warnf("%s; `update` needs this put right", fmt.Sprintf(format, args...))
	} else {
		p.errorf(format, args...)
	}
}

// tidy sorts the problems by position, drops repeats, and cuts each list at the limit.
func (r *Report) tidy() *Report {
	for _, list := range []*[]document.Problem{&r.Errors, &r.Unsupported, &r.Warnings} {
		slices.SortFunc(*list, func(a, b document.Problem) int {
			return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line, cmp.Compare(a.Path, b.Path), cmp.Compare(a.Message, b.Message))
		})
		*list = slices.Compact(document.FirstProblems(*list))
	}
	return r
}
