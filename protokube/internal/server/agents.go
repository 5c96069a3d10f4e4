package server

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/wait"
)

// agent is what this protokube knows of one machine's nodeup. Server.mu guards all but the limiter.
type agent struct {
	limiter *rate.Limiter
	// watch is its latest, or nil.
	watch    *watch
	received time.Time
	report   report.Machine
}

func (s *Server) agent(id string) *agent {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.agents[id]
	if a == nil {
		a = &agent{limiter: rate.NewLimiter(callRate, callBurst)}
		s.agents[id] = a
	}
	return a
}

func (s *Server) report(w http.ResponseWriter, r *http.Request, b state.Binding) error {
	m, err := decode[report.Machine](w, r, maxReport)
	if err != nil {
		return err
	}
	if len(s.opts.Roster.View().Machines) > manyMachines {
		m.Timeline = shorten(m.Timeline)
	}
	a := s.agent(b.ID)
	s.mu.Lock()
	old := a.report
	a.report, a.received = m, time.Now()
	s.mu.Unlock()
	if old.Applied != m.Applied || (old.Failed == nil) != (m.Failed == nil) || (old.Notice == nil) != (m.Notice == nil) {
		s.Reported.Fire()
	}
	return nil
}

// LastReport returns a machine's latest report to this protokube, which is zero if there was none.
func (s *Server) LastReport(machineID string) report.Machine {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.agents[machineID]; a != nil {
		return a.report
	}
	return report.Machine{}
}

// Agents returns the machines that are connected or have reported here, in order of their IDs.
func (s *Server) Agents() []report.Agent {
	machines := s.opts.Roster.View().Machines
	s.mu.Lock()
	list := make([]report.Agent, 0, len(s.agents))
	for id, a := range s.agents {
		if b, ok := machines[id]; ok && b.Gone.IsZero() && (a.watch != nil || !a.received.IsZero()) {
			list = append(list, report.Agent{
				ID: id, Node: b.Node, Group: b.Group, Role: b.Role,
				Connected: a.watch != nil, Received: a.received, Report: a.report,
			})
		}
	}
	s.mu.Unlock()
	slices.SortFunc(list, func(a, b report.Agent) int { return strings.Compare(a.ID, b.ID) })
	return list
}

// turn answers once the machine has its turn, and holds it until the machine hangs up.
func (s *Server) turn(w http.ResponseWriter, r *http.Request, b state.Binding) error {
	if err := s.permit(r, b, apiServer, "a turn to restart the control plane"); err != nil {
		return err
	}
	release, err := s.opts.Turns.Take(r.Context(), b.ID)
	if err != nil {
		return err
	}
	defer release()
	if http.NewResponseController(w).Flush() == nil {
		wait.Sleep(r.Context(), maxTurn)
	}
	return nil
}
