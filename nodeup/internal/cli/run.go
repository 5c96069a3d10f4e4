package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/nodeup/internal/agent"
	"github.com/keelson/keelson/nodeup/internal/agent/link"
	"github.com/keelson/keelson/nodeup/internal/network"
	"github.com/keelson/keelson/nodeup/internal/notify"
	"github.com/keelson/keelson/nodeup/internal/policy"
	"github.com/keelson/keelson/nodeup/internal/record"
	"github.com/keelson/keelson/nodeup/internal/render"
	"github.com/keelson/keelson/nodeup/internal/staticpod"
)

// open returns this machine's agent, which is not running.
func (a *App) open(ctx context.Context) (*agent.Agent, error) {
	boot, err := record.ReadBoot(a.Host)
	if err != nil {
		return nil, err
	}
	metadata, err := a.Metadata(ctx, boot)
	if err != nil {
		return nil, err
	}
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	slog.SetDefault(a.logger())
	return agent.New(agent.Options{
		Host: a.Host, Boot: boot, Metadata: metadata, Executable: executable, Policies: &policy.Enforcer{Host: a.Host},
		Services: func(h *host.Host, f *asset.Fetcher, wake func(...engine.ID)) agent.Services {
			return render.New(h, f, wake)
		},
		Dial:         func(o wire.AgentOptions) (link.Protokube, error) { return wire.NewAgent(o) },
		BeforeSwitch: func() error { return staticpod.DropStandby(a.Host, network.New(a.Host)) },
		Dump:         a.writeDump,
		Console:      console(a.Host.Path("/dev/console")),
		Log:          slog.Default(),
		Alive:        func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog) },
	})
}

// console is opened for each line, because a login prompt hangs it up. A stalled one holds nothing up.
type console string

func (c console) Write(line []byte) (int, error) {
	file, err := os.OpenFile(string(c), os.O_WRONLY|os.O_APPEND|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	_ = file.SetWriteDeadline(time.Now().Add(time.Second)) // Not every device takes one.
	n, err := file.Write(line)
	return n, errors.Join(err, file.Close())
}

// machineCommand is a command for user-data or systemd, not for people.
func (a *App) machineCommand(use, short string, do func(context.Context, *agent.Agent) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Hidden: true, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		machine, err := a.open(cmd.Context())
		if err != nil {
			return err
		}
		return do(cmd.Context(), machine)
	}}
}

func (a *App) install() *cobra.Command {
	return a.machineCommand("install", "Write and start the agent's unit", func(ctx context.Context, machine *agent.Agent) error {
		return machine.Install(ctx)
	})
}

func (a *App) run() *cobra.Command {
	return a.machineCommand("run", "Run the agent", func(ctx context.Context, machine *agent.Agent) error {
		if bus, ok := a.Host.Systemd.(*host.Bus); ok {
			bus.Changed = machine.UnitChanged
		}
		var err error
		if machine.Events, err = notify.New(a.Host); err != nil {
			return err
		}
		stop, err := serve(a.Host, machine)
		if err != nil {
			return err
		}
		defer stop()
		if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
			return err
		}
		return machine.Run(ctx)
	})
}

func (a *App) recover() *cobra.Command {
	return a.machineCommand("recover", "Go back to this nodeup if a newer one keeps failing", func(ctx context.Context, machine *agent.Agent) error {
		// systemd sets it for ExecStopPost.
		if result := os.Getenv("SERVICE_RESULT"); result != "" && result != "success" {
			return machine.Recover(ctx, result)
		}
		return nil
	})
}
