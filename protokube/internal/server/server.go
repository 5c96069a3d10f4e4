// Package server is protokube's end of the wire: it admits machines, serves them their configs,
// certificates and secrets, gathers their reports, and answers admins.
package server

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/lease"
	"github.com/keelson/keelson/protokube/internal/mirror"
	"github.com/keelson/keelson/protokube/internal/peer"
	"github.com/keelson/keelson/protokube/internal/policy"
	"github.com/keelson/keelson/protokube/internal/roster"
	"github.com/keelson/keelson/protokube/internal/routes"
)

// Options are a Server's surroundings.
type Options struct {
	UID string
	// Self is this machine's ID.
	Self        string
	LocalSecret string
	Cloud       cloud.Control
	Mirror      *mirror.Mirror
	Roster      *roster.Roster
	Routes      *routes.Table
	Policies    *policy.Table
	Peers       *peer.Set
	Turns       *lease.Turns
	// Status returns this protokube's report, and Poke makes it read the store now.
	Status func() report.Protokube
	Poke   func(context.Context) error
	// Look makes it read the store soon, and does not wait.
	Look func()
	// Rests reports whether it leads on a resting lease.
	Rests func() bool
	// Etcd answers admins under wire.EtcdPrefix.
	Etcd http.Handler
	// Kubernetes answers viewers under wire.ViewKubernetes.
	Kubernetes http.Handler
	// Replica answers admins under wire.ReplicaPrefix, and Assets machines under wire.PathAssets. Both may be nil.
	Replica, Assets http.Handler
	Log             *slog.Logger
}

// Server serves the wire.
type Server struct {
	// Reported fires when a machine connects, or reports another revision, failure or notice.
	Reported wait.Signal

	opts       Options
	nonceKey   []byte
	proofs     *rate.Limiter
	verifying  chan struct{}
	credential mirror.Credential
	refusals   refusals
	outsiders  outsiders

	mu       sync.Mutex
	agents   map[string]*agent
	commands map[string]*command
}

// New returns a server that does not listen yet.
func New(opts Options) *Server {
	return &Server{
		opts: opts, nonceKey: []byte(rand.Text()),
		proofs: rate.NewLimiter(proofRate, proofRate), verifying: make(chan struct{}, maxVerifying),
		agents: map[string]*agent{}, commands: map[string]*command{},
		credential: mirror.Credential{Keyset: pki.Wire, Leaf: pki.Leaf{
			CommonName: "protokube", Names: []string{wire.ServerName}, Server: true,
		}},
	}
}

// Serve answers on a listener until the context ends. The mirror must have a snapshot.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := &http.Server{
		Handler: s.handler(),
		TLSConfig: &tls.Config{
			MinVersion: tls.VersionTLS12, // for the balancers' health checks; our clients insist on 1.3
			// The handshake proves that the client has its certificate's key. Who that is, each call decides.
			ClientAuth:             tls.RequestClientCert,
			SessionTicketsDisabled: true,
			NextProtos:             []string{"h2", "http/1.1"},
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				return s.credential.Get(s.opts.Mirror.Snapshot())
			},
		},
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10,
			MaxEncoderHeaderTableSize: 1, // saves memory for each connection
			SendPingTimeout:           12 * time.Second, PingTimeout: 6 * time.Second, WriteByteTimeout: 30 * time.Second,
		},
		ReadHeaderTimeout: bodyTimeout,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    maxHeader,
		ErrorLog:          slog.NewLogLogger(s.opts.Log.Handler(), slog.LevelDebug), // health checks hang up mid-handshake
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnContext:       withConnection,
		ConnState:         s.trackConnection,
	}
	go s.dismiss(ctx)
	defer server.Close()
	if err := server.Serve(newHandshaker(ctx, listener, server.TLSConfig.Clone(), s.opened)); ctx.Err() == nil {
		return err
	}
	return nil
}

func (s *Server) handler() http.Handler {
	admin := http.NewServeMux()
	admin.Handle("POST "+wire.AdminStatus, s.handle(s.status))
	admin.Handle("POST "+wire.AdminPoke, s.handle(s.poke))
	admin.Handle("POST "+wire.AdminTurn, s.handle(s.claim))
	admin.Handle("POST "+wire.AdminRests, s.handle(s.rests))
	admin.Handle("POST "+wire.AdminCommand, s.handle(s.command))
	admin.Handle(wire.EtcdPrefix, s.opts.Etcd)

	mux := http.NewServeMux()
	mux.HandleFunc("GET "+wire.PathHealth, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok\n")) })
	mux.Handle("POST "+wire.PathJoin, s.handle(s.insideOnly(s.join)))
	mux.Handle("POST "+wire.PathConfig, s.forMachine(s.config))
	mux.Handle("POST "+wire.PathCertificates, s.forMachine(s.certificates))
	mux.Handle("POST "+wire.PathSecret, s.forMachine(s.secret))
	mux.Handle("POST "+wire.PathWatch, s.forMachine(s.watch))
	mux.Handle("POST "+wire.PathReport, s.forMachine(s.report))
	mux.Handle("POST "+wire.PathTurn, s.forMachine(s.turn))
	mux.Handle("POST "+wire.PathOutput+"{id}", s.forMachine(s.output))
	mux.Handle(wire.AdminPrefix, s.forAdmin(admin))
	mux.Handle("POST "+wire.ViewStatus, s.forViewer(s.handle(s.status)))
	mux.Handle(wire.ViewKubernetes+"/", s.forViewer(http.StripPrefix(wire.ViewKubernetes, s.opts.Kubernetes)))
	if s.opts.Replica != nil {
		admin.HandleFunc(wire.ReplicaPrefix, func(w http.ResponseWriter, r *http.Request) {
			if s.opts.Replica.ServeHTTP(w, r); r.URL.Path == wire.ReplicaPut {
				s.opts.Roster.Hurry() // It may have brought the key of a host that is about to join.
			}
		})
		mux.Handle("GET "+wire.PathAssets, s.forMachine(func(w http.ResponseWriter, r *http.Request, _ state.Binding) error {
			s.opts.Assets.ServeHTTP(w, r)
			return nil
		}))
	}
	return mux
}

// Certificates describes the one that the server shows.
func (s *Server) Certificates() []report.Certificate {
	return s.credential.Describe("protokube", s.opts.Mirror.Snapshot())
}
