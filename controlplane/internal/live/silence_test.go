package live

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

// typist answers after a minute.
type typist struct{}

func (typist) Read(p []byte) (int, error) {
	time.Sleep(time.Minute)
	return copy(p, "y\n"), nil
}

func TestWhatASilentCommandSays(t *testing.T) {
	sleep := func(seconds float64) { time.Sleep(time.Duration(seconds * float64(time.Second))) }
	for name, c := range map[string]struct {
		command        func(context.Context, Streams)
		stdout, stderr string
	}{
		"nothing if it is quick": {func(context.Context, Streams) { sleep(1.9) }, "", ""},
		"that it works, every ten seconds": {func(_ context.Context, s Streams) {
			sleep(13)
			fmt.Fprintln(s.Stdout, "{}")
		}, "{}\n", "Still working (2s).\nStill working (12s).\n"},
		"nothing while it prints": {func(_ context.Context, s Streams) {
			for range 3 {
				fmt.Fprintln(s.Stdout, "row")
				sleep(1.5)
			}
		}, "row\nrow\nrow\n", ""},
		"the innermost wait that lasts": {func(ctx context.Context, _ Streams) {
			defer Await(ctx, "the restore")()
			end := Await(ctx, "proto\x1bkube")
			sleep(3)
			end()
			for range 20 {
				end := Await(ctx, "the state store")
				sleep(0.5)
				end()
			}
		}, "", "Still waiting (2s): proto kube\nStill waiting (12s): the restore\n"},
		"what a log last showed": {func(_ context.Context, s Streams) {
			view := New(s.Stderr)
			view.Show([]string{"nodes: 0 of 1 done", "i-1: its cordon"})
			sleep(3)
			view.Clear()
			sleep(10)
		}, "", "nodes: 0 of 1 done\ni-1: its cordon\nStill waiting (2s): i-1: its cordon\nStill working (12s).\n"},
		"a line that itself says that it waits": {func(_ context.Context, s Streams) {
			New(s.Stderr).Show([]string{"waiting: addon shop"})
			sleep(3)
		}, "", "waiting: addon shop\nStill waiting (2s): addon shop\n"},
		"nothing under a view that is redrawn": {func(_ context.Context, s Streams) {
			view := New(s.Stderr)
			view.size = func() (int, int, error) { return 80, 24, nil }
			view.Show([]string{"a"})
			sleep(30)
			view.Clear()
			sleep(3)
		}, "", "a\n\x1b[1A\r\x1b[JStill working (32s).\n"},
		"nothing within a line": {func(_ context.Context, s Streams) {
			fmt.Fprint(s.Stdout, `{"a":`)
			sleep(30)
		}, `{"a":`, ""},
		"nothing until a question is answered": {func(_ context.Context, s Streams) {
			fmt.Fprint(s.Stderr, "Go on? ")
			_, _ = io.ReadFull(s.Stdin, make([]byte, 4))
			sleep(3)
		}, "", "Go on? Still working (2m2s).\n"},
		"nothing while an editor runs": {func(ctx context.Context, _ Streams) {
			release := Hold(ctx)
			sleep(30)
			release()
			sleep(1)
		}, "", ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			var stdout, stderr bytes.Buffer
			watchdog, streams := NewWatchdog(Streams{typist{}, &stdout, &stderr}, 2*time.Second)
			ctx, stop := watchdog.Start(t.Context())
			c.command(ctx, streams)
			stop()
			sleep(60)
			if stdout.String() != c.stdout || stderr.String() != c.stderr {
				t.Errorf("%s: got %q and %q, want %q and %q", name, &stdout, &stderr, c.stdout, c.stderr)
			}
		})
	}
}
