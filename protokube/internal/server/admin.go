package server

import (
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/protokube/internal/peer"
)

// forAdmin lets through admins, and passes a call that is for another protokube on to it.
func (s *Server) forAdmin(next http.Handler) http.Handler {
	return s.handle(func(w http.ResponseWriter, r *http.Request) error {
		if err := s.checkAdmin(r); err != nil {
			return err
		}
		if r.URL.Path != wire.ReplicaPut { // That one announces its size.
			r.Body = http.MaxBytesReader(w, r.Body, maxReport)
		}
		to := r.Header.Get(wire.HeaderTo)
		if to == wire.Any || to == s.opts.Self || s.alone(r) {
			next.ServeHTTP(w, r)
			return nil
		}
		client := s.opts.Peers.Clients()[to]
		if client == nil {
			return failure(http.StatusNotFound, report.ProtokubeUnreachable, "the protokube on %s knows of none on %q", s.opts.Self, to)
		}
		proxy := httputil.ReverseProxy{
			Transport:     client,
			FlushInterval: -1,
			Rewrite:       func(p *httputil.ProxyRequest) { p.Out.Header.Set(wire.HeaderTo, wire.Only(to)) },
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
				wire.WriteError(w, failure(http.StatusServiceUnavailable, report.ProtokubeUnreachable, "call the protokube on %s: %v", to, err))
			},
		}
		proxy.ServeHTTP(w, r)
		return nil
	})
}

// alone reports whether a call must be answered without asking peers.
func (s *Server) alone(r *http.Request) bool {
	return r.Header.Get(wire.HeaderTo) == wire.Only(s.opts.Self)
}

func (s *Server) status(w http.ResponseWriter, r *http.Request) error {
	var all report.Cluster
	if !s.alone(r) {
		s.opts.Look() // Whoever asks should soon hear of an accident in the store, which rings no bell.
		for _, other := range peer.Ask[report.Cluster](r.Context(), s.opts.Peers, wire.AdminStatus) {
			all.Protokubes = append(all.Protokubes, other.Protokubes...)
		}
	}
	all.Protokubes = append(all.Protokubes, s.opts.Status())
	slices.SortFunc(all.Protokubes, func(a, b report.Protokube) int { return strings.Compare(a.Machine, b.Machine) })
	w.Header().Set("Content-Type", "application/json")
	if all.Encode(w) != nil {
		panic(http.ErrAbortHandler) // A part may have been sent.
	}
	return nil
}

func (s *Server) poke(_ http.ResponseWriter, r *http.Request) error {
	var peers sync.WaitGroup
	defer peers.Wait()
	if !s.alone(r) {
		peers.Go(func() { peer.Ask[struct{}](r.Context(), s.opts.Peers, wire.AdminPoke) })
	}
	if err := s.opts.Poke(r.Context()); err != nil {
		return failure(http.StatusServiceUnavailable, report.StoreUnreadable, "%v", err)
	}
	return nil
}

func (s *Server) rests(w http.ResponseWriter, _ *http.Request) error {
	return answer(w, s.opts.Rests())
}

func (s *Server) claim(w http.ResponseWriter, _ *http.Request) error {
	return answer(w, s.opts.Turns.Claim())
}
