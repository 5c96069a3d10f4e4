package infra

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/local/api"
	"github.com/keelson/keelson/internal/cloud/local/daemon"
	"github.com/keelson/keelson/internal/engine"
)

const (
	startTimeout = 2 * time.Minute
	startPoll    = 10 * time.Millisecond
	// statusTimeout keeps a daemon that hangs from holding up a deletion.
	statusTimeout = 45 * time.Second
	// callTimeout is above the longest that the daemon spends on a call.
	callTimeout = 15 * time.Minute
)

// Cluster is one cluster's part of the local cloud.
type Cluster struct {
	provider *Provider
	ref      cloud.Ref
	dir      daemon.Dir
	client   api.Client
}

func newCluster(provider *Provider, ref cloud.Ref, dir daemon.Dir) *Cluster {
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dir.Dial(ctx) },
	}
	return &Cluster{provider, ref, dir, api.Client{URL: "http://daemon", HTTP: &http.Client{Transport: transport, Timeout: callTimeout}}}
}

// Call makes a call to a cluster's daemon, which it starts if none runs.
func Call[In, Out any](ctx context.Context, c *Cluster, call api.Call[In, Out], in In) (out Out, err error) {
	if err := c.ensureDaemon(ctx); err != nil {
		return out, err
	}
	out, err = call.Do(ctx, c.client, in)
	if errors.Is(err, api.ErrUnavailable) || errors.Is(err, cloud.ErrHeld) {
		err = engine.Transient(err)
	}
	return out, err
}

// Do is Call for a call that has no answer.
func Do[In any](ctx context.Context, c *Cluster, call api.Call[In, api.None], in In) error {
	_, err := Call(ctx, c, call, in)
	return err
}

// status is empty for a cluster that has not been created.
func (c *Cluster) status(ctx context.Context) (api.Status, error) {
	if _, err := c.dir.Read(); errors.Is(err, fs.ErrNotExist) {
		return api.Status{}, nil
	} else if err != nil {
		return api.Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	return Call(ctx, c, api.GetStatus, api.None{})
}

func (c *Cluster) ensureDaemon(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var exited <-chan error
	for {
		if conn, err := c.dir.Dial(ctx); err == nil {
			return conn.Close()
		}
		if exited == nil && ctx.Err() == nil {
			var err error
			if exited, err = c.spawn(); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for the local cloud's daemon (see %s): %w", c.dir.Log(), ctx.Err())
		case err := <-exited:
			if err != nil {
				log, _ := os.ReadFile(c.dir.Log())
				log = bytes.TrimSpace(log)
				return fmt.Errorf("start the local cloud's daemon: %w: %s (see %s)", err, log[bytes.LastIndexByte(log, '\n')+1:], c.dir.Log())
			}
			// Another one has the directory, and is either starting or dying.
			exited = nil
		case <-time.After(startPoll):
		}
	}
}

func (c *Cluster) spawn() (exited <-chan error, err error) {
	if _, err := c.dir.Read(); errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(fmt.Errorf("cluster %s has nothing on this host (%s): `keelson update cluster %[1]s --yes` creates it", c.ref.Name, c.dir), daemon.Check())
	} else if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(c.dir.Log(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(self, "toolbox", "local", "serve", string(c.dir)) //nolint:noctx // It outlives the command.
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the local cloud's daemon: %w", err)
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	return done, nil
}
