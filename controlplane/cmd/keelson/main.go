// Command keelson creates, changes and diagnoses Kubernetes clusters on plain machines.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/keelson/keelson/controlplane/internal/cli"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/store/dir"
	"github.com/keelson/keelson/internal/stored/store/gcs"
	"github.com/keelson/keelson/internal/stored/store/s3"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks the command to wind up; a second one ends it at once.
	context.AfterFunc(ctx, stop)
	stores := store.Backends{"file": dir.Open, "gs": gcs.Open, "s3": s3.Open}
	os.Exit(cli.Run(ctx, os.Args[1:], cli.Config{
		Stores:        stores,
		Providers:     providers(),
		StorePolicies: storePolicies(),
		Toolbox:       cloudCommands,
		Stdin:         os.Stdin,
		Stdout:        os.Stdout,
		Stderr:        os.Stderr,
		Patience:      2 * time.Second,
	}))
}
