package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/internal/protocol/sshclient"
	"github.com/keelson/keelson/internal/stored/store"
)

// storeURL returns the state store's URL, or its absolute path.
func (a *app) storeURL() (string, error) {
	url := cmp.Or(a.stateFlag, os.Getenv("KEELSON_STATE_STORE"), os.Getenv("KOPS_STATE_STORE"))
	if url == "" {
		data := os.Getenv("XDG_DATA_HOME")
		if data == "" {
			home, err := os.UserHomeDir()
			if err != nil {
				return "", fmt.Errorf("find a state store (pass --state): %w", err)
			}
			data = filepath.Join(home, ".local", "share")
		}
		url = filepath.Join(data, "keelson", "state")
	}
	if url = strings.TrimPrefix(url, "file://"); !strings.Contains(url, "://") {
		return filepath.Abs(url)
	}
	return strings.TrimRight(url, "/"), nil
}

// openStore opens the whole state store, and returns its URL too.
func (a *app) openStore(ctx context.Context) (store.Store, string, error) {
	url, err := a.storeURL()
	if err != nil {
		return nil, "", err
	}
	s, err := a.Stores.Open(ctx, url)
	if err != nil {
		return nil, url, err
	}
	return awaitedStore{s}, url, nil
}

// clusterName takes the name from args, which has at most one item, or from the flag or the environment.
func (a *app) clusterName(args []string) (string, error) {
	name := cmp.Or(a.nameFlag, os.Getenv("KEELSON_CLUSTER_NAME"), os.Getenv("KOPS_CLUSTER_NAME"))
	if len(args) > 0 {
		if a.nameFlag != "" && a.nameFlag != args[0] {
			return "", fmt.Errorf("two clusters are named: %s, and %s by --name", args[0], a.nameFlag)
		}
		name = args[0]
	}
	if name == "" {
		return "", errors.New("no cluster is named: pass --name, or set KEELSON_CLUSTER_NAME")
	}
	return name, nil
}

// env returns what is needed to open any cluster of the store.
func (a *app) env(ctx context.Context) (access.Env, error) {
	root, url, err := a.openStore(ctx)
	env := access.Env{Store: root, StoreURL: url, Providers: a.Providers, Progress: a.Stderr, SSH: sshclient.NewDialer(a.ssh), Queue: a.queue}
	if a.recorder != nil {
		env.Changing = a.recorder.Begin
	}
	return env, err
}

// open opens the named cluster, which must be in the store.
func (a *app) open(ctx context.Context, args []string) (*access.Cluster, error) {
	name, err := a.clusterName(args)
	if err != nil {
		return nil, err
	}
	env, err := a.env(ctx)
	if err != nil {
		return nil, err
	}
	return env.Open(ctx, name)
}

// openOrPart is open for a command whose argument may also be a part of the cluster, such as a machine or an addon.
// It is taken for one if the flag names another cluster, or if the environment does and the store has no cluster of the argument's name.
func (a *app) openOrPart(ctx context.Context, args []string) (c *access.Cluster, part string, err error) {
	name, _ := a.clusterName(nil) // empty if only the argument can name it
	ambiguous := len(args) > 0 && name != "" && name != args[0]
	if !ambiguous || a.nameFlag == "" {
		if c, err = a.open(ctx, args); !ambiguous || !errors.Is(err, access.ErrNoCluster) {
			return c, "", err
		}
	}
	c, err = a.open(ctx, nil)
	return c, args[0], err
}
