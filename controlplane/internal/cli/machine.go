package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/login"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/sshclient"
	"github.com/keelson/keelson/internal/protocol/wire"
)

// agentTimeout is a little longer than protokube gives an agent to take up a command.
const agentTimeout = 20 * time.Second

func (a *app) sshUserFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.ssh.User, "ssh-user", "", "the user for SSH, who must be root or able to use sudo (default: that of ~/.ssh/config, or the image's usual one)")
}

// findMachine asks the cloud for the machine with an ID or a node's name, and returns the way in to it.
func (a *app) findMachine(ctx context.Context, c *access.Cluster, name string) (*login.Login, cloud.Machine, error) {
	revision, err := c.Published(ctx)
	if err != nil {
		return nil, cloud.Machine{}, err
	}
	infra, err := c.Infra(ctx)
	if err != nil {
		return nil, cloud.Machine{}, err
	}
	way := &login.Login{Dialer: c.Env.SSH, Cloud: infra.Capabilities(), Revision: revision, OwnKey: a.ssh.PrivateKey != ""}
	if way.Groups, err = infra.Groups(ctx); err != nil {
		return nil, cloud.Machine{}, fmt.Errorf("list the machines: %w", err)
	}
	m, ok := way.Find(name)
	if !ok {
		return nil, m, fmt.Errorf("%w %s; `keelson get instances` lists the machines", errNoMachine, name)
	}
	return way, m, nil
}

var errNoMachine = errors.New("there is no machine")

// runner runs a program on a machine, as root.
type runner func(args []string, stdout io.Writer) error

// askMachine has a machine's agent answer a command. Only if no agent takes it up, it logs in and calls instead.
func (a *app) askMachine(ctx context.Context, c *access.Cluster, name string, command wire.Command, instead func(runner) error) error {
	defer live.Await(ctx, "machine "+name)()
	// A log that is followed is silent whenever its unit is.
	answering := func() {
		if command.Follow {
			live.Hold(ctx)
		}
	}
	id, gone, noAgent := joinedMachine(ctx, c, name)
	if noAgent == nil {
		var output io.ReadCloser
		if output, noAgent = askAgent(ctx, c, id, command); noAgent == nil {
			defer output.Close()
			answering()
			_, err := io.Copy(a.Stdout, output)
			return err
		}
	}
	way, m, err := a.findMachine(ctx, c, name)
	switch {
	case errors.Is(err, errNoMachine) && gone:
		return fmt.Errorf("machine %s no longer exists; `keelson get instances` lists the machines", id)
	case errors.Is(err, errNoMachine):
		return err
	case err == nil:
		err = way.Closed()
	}
	if err != nil {
		return fmt.Errorf("through its agent: %w\nand without it: %w", noAgent, err)
	}
	fmt.Fprintf(a.Stderr, "Going through %s, because the agent cannot be asked: %v\n", way.Name(), noAgent)
	way.NoSecrets = true
	answering()
	return instead(func(args []string, stdout io.Writer) error {
		return way.Run(ctx, m, sshclient.Command{Args: args, Stdout: stdout})
	})
}

// joinedMachine returns the ID of the machine that joined under an ID or a node's name.
func joinedMachine(ctx context.Context, c *access.Cluster, name string) (id string, gone bool, err error) {
	bindings, err := c.State.Joined(ctx)
	if err != nil {
		return "", false, err
	}
	id = name
	for _, b := range bindings.Machines {
		// A removed machine's node name may have passed to a living one.
		if b.Node == name && (b.Gone.IsZero() || id == name) {
			id = b.ID
		}
	}
	b, joined := bindings.Machines[id]
	if !joined {
		return "", false, fmt.Errorf("machine %s has not joined", name)
	}
	return id, !b.Gone.IsZero(), nil
}

// askAgent returns a command's output, once the agent has taken it up.
func askAgent(ctx context.Context, c *access.Cluster, id string, command wire.Command) (io.ReadCloser, error) {
	admin, err := c.Admin(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	end := func() { cancel(); admin.Close() }
	timer := time.AfterFunc(agentTimeout, cancel)
	output, err := admin.Command(ctx, id, command)
	if !timer.Stop() {
		err = fmt.Errorf("the control plane did not answer within %s", agentTimeout)
	}
	if err != nil {
		end()
		return nil, err
	}
	return agentOutput{output, end}, nil
}

type agentOutput struct {
	io.ReadCloser
	end func()
}

func (o agentOutput) Close() error {
	defer o.end()
	return o.ReadCloser.Close()
}
