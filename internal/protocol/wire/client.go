package wire

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/keelson/keelson/internal/stored/versioned"
)

const (
	// A connection that is silent for pingAfter and then for pingTimeout is dropped,
	// and the next call takes the balancer to another protokube.
	pingAfter   = 8 * time.Second
	pingTimeout = 6 * time.Second
	dialTimeout = 3 * time.Second
	callTimeout = 45 * time.Second
	maxAnswer   = 256 << 20
)

// Dialer makes connections, as a *net.Dialer does.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// client is one HTTP/2 connection to protokube, made when it is needed. It never uses a proxy.
type client struct {
	address   string
	transport *http.Transport
}

// newClient asks for credentials at each connection, because they change while a client lives.
// The dialer may be nil.
func newClient(address string, dialer Dialer, credentials func() (*tls.Certificate, *x509.CertPool, error)) client {
	if dialer == nil {
		dialer = &net.Dialer{Timeout: dialTimeout}
	}
	transport := &http.Transport{
		Protocols: new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			SendPingTimeout: pingAfter, PingTimeout: pingTimeout,
			MaxEncoderHeaderTableSize: 1, // protokube would keep a table for each connection
		},
		DisableCompression: true,
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			cert, roots, err := credentials()
			if err != nil {
				return nil, err
			}
			raw, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			conn := tls.Client(raw, &tls.Config{
				MinVersion: tls.VersionTLS13, ServerName: ServerName, NextProtos: []string{"h2"},
				RootCAs: roots, Certificates: []tls.Certificate{*cert},
			})
			ctx, cancel := context.WithTimeout(ctx, pingAfter+pingTimeout)
			defer cancel()
			if err := conn.HandshakeContext(ctx); err != nil {
				return nil, errors.Join(err, raw.Close())
			}
			return conn, nil
		},
	}
	transport.Protocols.SetHTTP2(true)
	return client{address, transport}
}

// Close drops the connection, once no call is using it.
func (c client) Close() { c.transport.CloseIdleConnections() }

func (c client) request(ctx context.Context, path string, header http.Header, body io.Reader) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+c.address+path, body)
	if err == nil && header != nil {
		req.Header = header
	}
	return req, err
}

// send returns the body of a successful answer.
func (c client) send(req *http.Request) (io.ReadCloser, error) {
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, connectionError(c.address, err)
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		return nil, readError(resp)
	}
	return stream{resp}, nil
}

func open[In any](ctx context.Context, c client, path string, header http.Header, in In) (io.ReadCloser, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	req, err := c.request(ctx, path, header, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Body = inPieces{req.Body}
	return c.send(req)
}

// inPieces has a body sent in small frames, because protokube keeps buffers as large as a connection's largest.
type inPieces struct{ io.ReadCloser }

func (b inPieces) Read(p []byte) (int, error) { return b.ReadCloser.Read(p[:min(len(p), 1000)]) }

// read returns a whole answer. A call whose context has no deadline gets one.
func read[In any](ctx context.Context, c client, path string, header http.Header, in In) ([]byte, error) {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, callTimeout)
		defer cancel()
	}
	body, err := open(ctx, c, path, header, in)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxAnswer))
	if err != nil {
		return nil, connectionError(c.address, err)
	}
	return data, nil
}

func call[Out, In any](ctx context.Context, c client, path string, header http.Header, in In) (Out, error) {
	var out Out
	data, err := read(ctx, c, path, header, in)
	if err != nil || len(data) == 0 {
		return out, err
	}
	if err = versioned.CheckSize(data); err == nil {
		err = json.Unmarshal(data, &out)
	}
	if err != nil {
		return out, fmt.Errorf("read the answer to %s: %w", path, err)
	}
	return out, nil
}

// stream is an answer's body. It ends with the error in its trailer, if there is one.
type stream struct{ resp *http.Response }

func (s stream) Read(p []byte) (int, error) {
	n, err := s.resp.Body.Read(p)
	if errors.Is(err, io.EOF) {
		if reason := s.resp.Trailer.Get(TrailerError); reason != "" {
			return n, errors.New(reason)
		}
	}
	return n, err
}

func (s stream) Close() error { return s.resp.Body.Close() }
