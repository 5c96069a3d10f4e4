package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/store"
)

// The limits, which docs/security.md states.
const (
	maxHeader   = 16 << 10
	maxBody     = 64 << 10
	maxReport   = 1 << 20
	bodyTimeout = 30 * time.Second
	maxStreams  = 100
	// A machine, and a connection that is neither a machine's nor an admin's, may make callRate calls a second.
	callRate, callBurst = 50, 200
	// All machines together may show proofRate proofs a second, of which the cloud gets maxVerifying at once.
	proofRate, maxVerifying = 1000, 256
	maxTurn                 = 10 * time.Minute
)

// A handler that returns an error has written nothing.
type handler func(http.ResponseWriter, *http.Request) error

func (s *Server) handle(h handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := h(w, r)
		if err == nil {
			return
		}
		if errors.Is(err, wire.ErrRefused) {
			s.noteRefusal(r, err)
		}
		wire.WriteError(w, err)
	})
}

func failure(status int, cause report.Cause, format string, args ...any) error {
	return report.Because(cause, &wire.Error{Status: status, Cause: cause, Reason: fmt.Sprintf(format, args...)})
}

func refuse(format string, args ...any) error {
	return failure(http.StatusForbidden, report.JoinRefused, format, args...)
}

// fromStore turns the error of a read into an answer.
func fromStore(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return failure(http.StatusNotFound, report.StoreUnreadable, "%v", err)
	}
	return failure(http.StatusServiceUnavailable, report.StoreUnreadable, "%v", err)
}

func decode[T any](w http.ResponseWriter, r *http.Request, limit int64) (T, error) {
	var in T
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout)) // both HTTP versions support it
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if errors.As(err, new(*http.MaxBytesError)) {
		return in, failure(http.StatusRequestEntityTooLarge, report.AgentFailed, "the body of %s is larger than %d KiB", r.URL.Path, limit>>10)
	}
	if err != nil {
		return in, fmt.Errorf("read the body of %s: %w", r.URL.Path, err)
	}
	if err := json.Unmarshal(data, &in); err != nil {
		return in, failure(http.StatusBadRequest, report.AgentFailed, "read the body of %s: %v", r.URL.Path, err)
	}
	return in, nil
}

func answer[T any](w http.ResponseWriter, out T) error {
	data, err := json.Marshal(out)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	return send(w, append(data, '\n'))
}

// send writes in small pieces, because a connection keeps a buffer as large as its largest frame.
// It ignores a failed write, which means that the caller is gone.
func send(w http.ResponseWriter, data []byte) error {
	const size = 2000 // which with a frame's header is under 2 KiB
	var out io.Writer = w
	if len(data) > size {
		out = flushing{w}
	}
	for piece := range slices.Chunk(data, size) {
		if _, err := out.Write(piece); err != nil {
			break
		}
	}
	return nil
}

// flushing sends each write at once.
type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
