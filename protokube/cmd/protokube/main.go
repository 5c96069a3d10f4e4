// Protokube runs on each control-plane machine. It admits machines and serves their configs, keeps etcd,
// applies addons and gathers reports. nodeup installs and starts it.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/release/buildinfo"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/versioned"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/bell"
	"github.com/keelson/keelson/protokube/internal/daemon"
	"github.com/keelson/keelson/protokube/internal/etcd"
	"github.com/keelson/keelson/protokube/internal/replica"
)

const metricsAddress = ":3989"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := (&cobra.Command{
		Use:   "protokube",
		Short: "Keep a Keelson control-plane machine",
		Long: "protokube admits machines and serves their configs, keeps etcd, applies addons and gathers reports.\n" +
			"nodeup runs it as a systemd service. It takes its settings from " + nodeconfig.BootPath + ".",
		Example:      "  systemctl status protokube\n  curl http://127.0.0.1" + metricsAddress + "/metrics",
		Version:      buildinfo.Version(),
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(*cobra.Command, []string) error { return run(ctx) },
	}).Execute()
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	if os.Getenv("GOGC") == "" {
		go daemon.LimitGarbage(ctx)
	}
	var boot nodeconfig.Boot
	data, err := os.ReadFile(nodeconfig.BootPath)
	if err != nil {
		return fmt.Errorf("protokube runs only on a cluster's control-plane machines: %w", err)
	}
	if err := versioned.Decode(data, nodeconfig.Version, &boot); err != nil {
		return fmt.Errorf("read %s: %w", nodeconfig.BootPath, err)
	}
	p, err := connect(ctx, boot)
	if err != nil {
		return err
	}
	self, err := findSelf(ctx, p.metadata)
	if err != nil {
		return err
	}
	self.Group, self.Role = boot.Group, boot.Role
	replacer, _ := p.control.(cloud.Replacer)
	dir, cluster := filepath.Dir(wire.LocalSecretPath), state.ForControlPlane(p.store)
	fetcher := &asset.Fetcher{Dir: asset.ProtokubeDir, BaseURL: boot.AssetsURL, Authorize: p.metadata.Authorize}
	var held *replica.Replica
	if p.replica != nil {
		// A replica has each object under its key, whatever the layout of the store.
		held, cluster = p.replica.Replica, state.Cluster{Store: p.store}
		fetcher.Client = &http.Client{Transport: wire.AssetsTransport{Assets: http.NewFileTransport(held.Assets()), Others: http.DefaultTransport}}
	}
	delegator, _ := p.control.(cloud.Delegator)
	d, err := daemon.New(ctx, daemon.Options{
		Replica: held, Replacer: replacer, Delegator: delegator, OpenOffsite: openOffsite,
		UID: boot.UID, Self: self, State: cluster, Cloud: p.control, Dismisser: p.dismisser, Dir: dir, ReadURL: buckets().ReadURL, Log: log,
		Address: fmt.Sprintf(":%d", nodeconfig.ProtokubePort),
		API:     fmt.Sprintf("127.0.0.1:%d", nodeconfig.APIPort),
		Etcd: func(inputs func() etcd.Inputs, changes *bell.Watch) daemon.Etcd {
			manager := etcd.NewManager(etcd.Options{
				Disks: p.control.Disks(), Machines: p.control.Machines,
				State: cluster, Bell: changes, Self: self, UID: boot.UID, Dir: filepath.Join(dir, "etcd"), Log: log, Inputs: inputs,
				Fetcher: fetcher,
			})
			if p.replica != nil {
				p.replica.Leases = etcd.Leases{Manager: manager}
			}
			return manager
		},
	})
	if err != nil {
		return err
	}
	go func() {
		listener, err := net.Listen("tcp", metricsAddress)
		if err == nil {
			err = d.ServeMetrics(listener)
		}
		log.Warn("no metrics", "error", err)
	}()
	go notify(ctx, d)
	return d.Run(ctx)
}

// findSelf rides out a metadata service that is slow to start. After that systemd tries again, and nodeup reports the error.
func findSelf(ctx context.Context, metadata cloud.Metadata) (cloud.Machine, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for {
		self, err := metadata.Self(ctx)
		if err == nil {
			return self, nil
		}
		if !wait.Sleep(ctx, 200*time.Millisecond) {
			return self, fmt.Errorf("ask the metadata service about this machine: %w", err)
		}
	}
}

// notify tells systemd that protokube is ready, that it is not stuck, and how it is. Outside systemd it does nothing.
func notify(ctx context.Context, d *daemon.Daemon) {
	for more := true; more; more = wait.Sleep(ctx, 2*time.Second) {
		_, _ = systemd.SdNotify(false, systemd.SdNotifyReady+"\n"+systemd.SdNotifyWatchdog+"\nSTATUS="+d.Summary())
	}
}
