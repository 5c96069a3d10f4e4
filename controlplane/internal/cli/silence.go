package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/internal/stored/store"
)

// watchSilence has a command say what it waits for whenever it has been silent for a.Patience.
// The hidden commands are servers, and a shell's completion.
func (a *app) watchSilence(cmd *cobra.Command) {
	if a.Patience == 0 || cmd.Hidden {
		return
	}
	watchdog, watched := live.NewWatchdog(a.console, a.Patience)
	a.Stdin, a.Stdout, a.Stderr = watched.Stdin, watched.Stdout, watched.Stderr
	setStreams(cmd.Root(), watched)
	var ctx context.Context
	ctx, a.stopWatching = watchdog.Start(cmd.Context())
	cmd.SetContext(ctx)
}

func setStreams(root *cobra.Command, s live.Streams) {
	root.SetIn(s.Stdin)
	root.SetOut(s.Stdout)
	root.SetErr(s.Stderr)
}

// awaitedStore names a store's calls as waits.
type awaitedStore struct{ store.Store }

const theStore = "the state store"

func (s awaitedStore) Get(ctx context.Context, key string) (io.ReadCloser, store.Version, error) {
	defer live.Await(ctx, theStore)()
	return s.Store.Get(ctx, key)
}

func (s awaitedStore) Put(ctx context.Context, key string, body io.Reader, cond store.Condition) (store.Version, error) {
	defer live.Await(ctx, theStore+", to take "+key)()
	return s.Store.Put(ctx, key, body, cond)
}

func (s awaitedStore) List(ctx context.Context, prefix string) ([]store.Entry, error) {
	defer live.Await(ctx, theStore)()
	return s.Store.List(ctx, prefix)
}

func (s awaitedStore) Delete(ctx context.Context, key string) error {
	defer live.Await(ctx, theStore)()
	return s.Store.Delete(ctx, key)
}
