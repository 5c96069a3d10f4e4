// Package agent is nodeup's long-running part. It connects parts that each own their state, and that each
// read the saved record when it changes and do what is due:
//
//	link      joins protokube, and saves what its watch sends
//	stager    fetches the target revision, and puts it in force
//	renewer   keeps the credentials current
//	graph     turns what is in force into resources for the engine's loop
//	enforce   puts the NetworkPolicies in force
//	assessor  runs the checks, and commits or rolls back a change
//	reporter  sends the report to protokube
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/nodeup/internal/agent/enforce"
	"github.com/keelson/keelson/nodeup/internal/agent/graph"
	"github.com/keelson/keelson/nodeup/internal/agent/link"
	"github.com/keelson/keelson/nodeup/internal/agent/problems"
	"github.com/keelson/keelson/nodeup/internal/agent/reporter"
	"github.com/keelson/keelson/nodeup/internal/agent/saved"
	"github.com/keelson/keelson/nodeup/internal/agent/timeline"
	"github.com/keelson/keelson/nodeup/internal/layout"
	"github.com/keelson/keelson/nodeup/internal/program"
	"github.com/keelson/keelson/nodeup/internal/reboot"
	"github.com/keelson/keelson/nodeup/internal/record"
	"github.com/keelson/keelson/nodeup/internal/render"
)

// Services is all that follows from a config.
type Services interface {
	graph.Services
	Checks(ctx context.Context, in render.Input) []render.Check
	Watch(ctx context.Context)
}

// Options are all that the agent uses outside itself.
type Options struct {
	Host     *host.Host
	Boot     nodeconfig.Boot
	Metadata cloud.Metadata
	// Executable is the path of the running nodeup.
	Executable string
	Services   func(h *host.Host, f *asset.Fetcher, wake func(...engine.ID)) Services
	Events     graph.FileEvents
	Policies   enforce.Enforcer
	Dial       func(wire.AgentOptions) (link.Protokube, error)
	// BeforeSwitch is that of program.Programs.
	BeforeSwitch func() error
	// Transport carries downloads; nil means the network, through the config's proxy.
	Transport http.RoundTripper
	// Dump writes the machine's dump.
	Dump    func(ctx context.Context, w io.Writer) error
	Console io.Writer
	Log     *slog.Logger
	// Alive is called a few times a minute while the agent works.
	Alive func()
}

// Agent manages one machine. It has no state but that of its parts.
type Agent struct {
	Options
	state    *saved.State
	problems *problems.Board
	timeline *timeline.Timeline
	reports  *reporter.Sender
	metrics  *metrics
	programs *program.Programs
	services Services
	current  *reboot.Boot

	cloud    *cloudWatcher
	link     *link.Link
	policies *enforce.Policies
	graph    *graph.Graph
	assessor *assessor
	stager   *stager
	renewer  *renewer
}

// New reads the machine's saved state, and changes nothing.
func New(o Options) (*Agent, error) {
	h, recheck, refreshing := o.Host, wait.NewTrigger(), new(sync.Mutex)
	board := &problems.Board{Host: h, Log: o.Log, Changed: recheck}
	state, err := saved.Open(h, board)
	if err != nil {
		return nil, err
	}
	steps, reports, console := &timeline.Timeline{Host: h}, reporter.NewSender(), &reporter.Console{Out: o.Console}
	a := &Agent{Options: o, state: state, problems: board, timeline: steps, reports: reports}
	a.current = reboot.Current(h, func() bool { return state.Get().Pause != nil })

	downloads, transport := &assets{log: o.Log, state: state, seeds: o.Boot.Seeds}, o.Transport
	if transport == nil {
		transport = downloads.transport()
	}
	downloads.fetcher = &asset.Fetcher{
		Dir: h.Path(layout.AssetDir), BaseURL: o.Boot.AssetsURL, Authorize: o.Metadata.Authorize,
		Client: &http.Client{Transport: wire.AssetsTransport{Assets: throughProtokube{a}, Others: transport}},
	}
	a.programs = &program.Programs{Host: h, Fetcher: downloads.fetcher, Boot: o.Boot, Executable: o.Executable, BeforeSwitch: o.BeforeSwitch}

	a.cloud = &cloudWatcher{host: h, log: o.Log, metadata: o.Metadata, state: state, problems: board, timeline: steps, reports: reports}
	a.policies = &enforce.Policies{Enforcer: o.Policies, Host: h, State: state, Problems: board, Reports: reports}
	a.link = &link.Link{
		Host: h, Boot: o.Boot, Metadata: o.Metadata, Transport: transport, Dial: o.Dial, Problems: board, Timeline: steps, Reports: reports,
		State: state, Policies: a.policies, Commands: &link.Commands{Host: h, Dump: o.Dump, Reboot: a.current.End, Log: o.Log},
	}
	a.graph = &graph.Graph{
		Host: h, Log: o.Log, State: state, Problems: board, Timeline: steps, Programs: a.programs, Policies: o.Policies,
		SetProxy: downloads.proxy.Store, Alive: o.Alive, Observe: a.observe, Recheck: recheck,
		Verified: func() bool { return a.assessor.latest().loaded != nil },
	}
	a.services = o.Services(h, downloads.fetcher, a.graph.Wake)
	a.graph.Services = a.services
	a.metrics = newMetrics(a.Status, a.graph.LastPass)
	a.assessor = &assessor{
		checker: checker{host: h, role: o.Boot.Role, checks: a.services.Checks, programs: a.programs, problems: board, timeline: steps},
		host:    h, log: o.Log, state: state, problems: board, timeline: steps, reports: reports,
		graph: a.graph, failures: a.metrics.failures, recheck: recheck, checked: func() { console.Update(a.Report()) },
		noticed: func() bool { return a.cloud.notice.Load() != nil },
	}
	a.stager = &stager{
		host: h, log: o.Log, state: state, problems: board, timeline: steps, reports: reports,
		link: a.link, assessor: a.assessor, assets: downloads, refreshing: refreshing,
	}
	a.renewer = &renewer{host: h, log: o.Log, state: state, problems: board, link: a.link, assessor: a.assessor, refreshing: refreshing}
	return a, nil
}

// Run manages the machine until the context ends. It may be killed at any point.
func (a *Agent) Run(ctx context.Context) error {
	key, keyPEM, err := record.JoinKey(a.Host)
	if err != nil {
		return err
	}
	a.graph.Start(ctx, keyPEM, a.Events)
	a.timeline.Open(ctx)
	var tasks sync.WaitGroup
	for _, task := range []func(context.Context){
		a.cloud.identify, func(ctx context.Context) { a.link.Run(ctx, key) }, a.stager.run, a.renewer.run, a.graph.Run,
		a.policies.Run, a.policies.RunSaver, a.assessor.run, a.sendReports, a.cloud.awaitNotice, a.services.Watch,
		func(ctx context.Context) { a.Events.Run(ctx, a.graph.Wake) },
		func(ctx context.Context) { a.current.Watch(ctx, a.reports.Changed) },
	} {
		tasks.Go(func() { task(ctx) })
	}
	tasks.Wait()
	a.graph.Wait()
	return nil
}

func (a *Agent) sendReports(ctx context.Context) {
	a.state.Await(ctx, func(record.Record) bool { return a.link.Client() != nil })
	a.reports.Run(ctx, a.Report, a.sendReport)
}

// sendReport makes a problem of any error that protokube answers with, for the log and the console, and tells
// protokube of it in a brief report. A lost connection and a key that has to join are the link's to report.
func (a *Agent) sendReport(ctx context.Context, m report.Machine) error {
	// Between a join and its watch's first event the link's last failure still stands. A report that says so is
	// untrue if it arrives, and the link asks for another once it is back.
	if slices.ContainsFunc(m.Problems, func(p report.Problem) bool {
		return p.Resource == problems.Link.Name && p.Cause == report.ProtokubeUnreachable
	}) {
		return wire.ErrUnreachable
	}
	client := a.link.Client()
	err := client.Report(ctx, m)
	if err == nil {
		a.problems.Set(problems.Report, nil)
	}
	if !errors.As(err, new(*wire.Error)) || errors.Is(err, wire.ErrNotJoined) {
		return err
	}
	a.problems.Set(problems.Report, fmt.Errorf("send the report: %w", err))
	if rejection, ok := a.problems.Of(problems.Report); ok && !errors.Is(err, wire.ErrUnavailable) {
		_ = client.Report(ctx, reporter.Brief(m, rejection)) // The rejection is on record either way.
	}
	return err
}

// observe passes on each result of the engine's loop.
func (a *Agent) observe(result engine.Result, repaired bool) {
	a.metrics.observe(result, repaired)
	if repaired {
		a.reports.Changed()
	}
	if result.State != engine.InSync || !a.assessor.calm.Load() {
		a.assessor.recheck.Fire()
	}
}

// UnitChanged is called for each of systemd's signals.
func (a *Agent) UnitChanged(unit string) { a.graph.Wake(engine.ID("unit/" + unit)) }

// Pause stops all changes to the machine for a time, or until Resume if that is zero.
func (a *Agent) Pause(d time.Duration) {
	a.graph.Pause(d)
	a.reports.Changed()
}

// Resume ends a pause.
func (a *Agent) Resume() { a.graph.Resume() }

// Metrics serves Prometheus metrics.
func (a *Agent) Metrics() http.Handler { return a.metrics.handler() }
