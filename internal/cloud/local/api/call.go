// Package api is the local cloud's protocol and records: JSON over HTTP, on an address of its own
// for machines and on a unix socket for keelson.
package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/keelson/keelson/internal/cloud"
)

// maxMessage bounds a request or an answer. The largest holds every group's user-data.
const maxMessage = 32 << 20

var (
	// ErrUnavailable is a failure that may pass: the daemon does not answer, or a fault is set.
	ErrUnavailable = errors.New("the local cloud is unavailable")
	// ErrForbidden means that the calling machine's role does not allow the call.
	ErrForbidden = errors.New("forbidden")
	// ErrNotFound and ErrConflict stand for the store's, since nodeup imports this package and links no store.
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("conflict")
)

// kinds are the errors that keep their identity on the wire.
var kinds = []struct {
	name   string
	err    error
	status int
}{
	{"unavailable", ErrUnavailable, http.StatusServiceUnavailable},
	{"forbidden", ErrForbidden, http.StatusForbidden},
	{"refused", cloud.ErrRefused, http.StatusUnauthorized},
	{"held", cloud.ErrHeld, http.StatusConflict},
	{"not-found", ErrNotFound, http.StatusNotFound},
	{"conflict", ErrConflict, http.StatusPreconditionFailed},
}

type remoteError struct {
	Kind    string `json:"kind,omitempty"`
	Message string `json:"message"`
}

func (e remoteError) Error() string { return e.Message }

func (e remoteError) Unwrap() error {
	for _, kind := range kinds {
		if kind.name == e.Kind {
			return kind.err
		}
	}
	return nil
}

// Reply answers a request with a value, or with err if that is set.
func Reply[T any](w http.ResponseWriter, value T, err error) {
	if err != nil {
		Fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // The caller has gone.
}

// Fail answers a request with an error.
func Fail(w http.ResponseWriter, err error) {
	answer, status := remoteError{Message: err.Error()}, http.StatusInternalServerError
	for _, kind := range kinds {
		if errors.Is(err, kind.err) {
			answer.Kind, status = kind.name, kind.status
			break
		}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer) // The caller has gone.
}

// Client reaches a daemon.
type Client struct {
	HTTP *http.Client
	URL  string
}

// Send returns a successful response, whose body the caller closes, or the daemon's error.
func (c Client) Send(req *http.Request) (*http.Response, error) {
	resp, err := c.HTTP.Do(req)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp, nil
	}
	answer, err := Decode[remoteError](resp.Body)
	if err != nil || answer.Message == "" {
		return nil, fmt.Errorf("%s %s: %s", req.Method, req.URL, resp.Status)
	}
	return nil, answer
}

// Decode reads one message and closes the body.
func Decode[T any](body io.ReadCloser) (value T, err error) {
	defer body.Close()
	if err := json.NewDecoder(io.LimitReader(body, maxMessage)).Decode(&value); err != nil {
		return value, fmt.Errorf("read a message of up to %d MiB: %w", maxMessage>>20, err)
	}
	return value, nil
}

// None is the request or answer of a call that has none.
type None struct{}

// Call is the path of a call, typed by its request and its answer.
type Call[In, Out any] string

// Do makes the call.
func (c Call[In, Out]) Do(ctx context.Context, client Client, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, client.URL+string(c), bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	resp, err := client.Send(req)
	if err != nil {
		return out, err
	}
	return Decode[Out](resp.Body)
}

// Handle serves the call. A request without a body is the zero request, so that curl can ask.
func (c Call[In, Out]) Handle(mux *http.ServeMux, handle func(ctx context.Context, in In) (Out, error)) {
	mux.HandleFunc(string(c), func(w http.ResponseWriter, r *http.Request) {
		in, err := Decode[In](r.Body)
		if err != nil && !errors.Is(err, io.EOF) {
			Fail(w, err)
			return
		}
		out, err := handle(r.Context(), in)
		Reply(w, out, err)
	})
}
