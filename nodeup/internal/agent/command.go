package agent

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strconv"
	"strings"

	"github.com/keelson/keelson/internal/wire"
)

const maxCommands = 16

var unitName = regexp.MustCompile(`^[\w:.@\\][\w:.@\\-]{0,254}$`)

// startCommand answers an admin beside the watch, which must not wait for it.
func (a *Agent) startCommand(ctx context.Context, c *connection, command wire.Command) {
	client := c.client
	c.commands.Go(func() {
		err := client.Output(ctx, command.ID, func(ctx context.Context, w io.Writer) error {
			select {
			case c.slots <- struct{}{}:
				defer func() { <-c.slots }()
				return a.runCommand(ctx, command, w)
			default:
				return fmt.Errorf("this machine is already answering %d commands", maxCommands)
			}
		})
		a.Log.Info("answered a command", "kind", command.Kind, "unit", command.Unit, "error", err)
	})
}

func (a *Agent) runCommand(ctx context.Context, command wire.Command, w io.Writer) error {
	if command.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, command.Timeout)
		defer cancel()
	}
	switch command.Kind {
	case wire.Dump:
		return a.Dump(ctx, w)
	case wire.Logs:
		return a.logs(ctx, command, w)
	}
	return fmt.Errorf("this nodeup does not know the command %q", command.Kind)
}

func (a *Agent) logs(ctx context.Context, command wire.Command, w io.Writer) error {
	if !unitName.MatchString(command.Unit) {
		return fmt.Errorf("%q is not the name of a unit", command.Unit)
	}
	args := []string{"--unit=" + command.Unit, "--no-pager", "--quiet", "--output=short-iso-precise", "--lines=all"}
	if command.Lines > 0 {
		args[len(args)-1] = "--lines=" + strconv.Itoa(command.Lines)
	}
	if command.Follow {
		args = append(args, "--follow")
	}
	var stderr bytes.Buffer
	out := &countingWriter{Writer: w}
	cmd := exec.CommandContext(ctx, "journalctl", args...)
	cmd.Stdout, cmd.Stderr = out, &stderr
	if err := a.Host.Exec(cmd); err != nil {
		return fmt.Errorf("journalctl: %w: %s", err, strings.TrimSpace(stderr.String()))
	}
	if out.count == 0 {
		return fmt.Errorf("the journal has nothing from a unit named %q", command.Unit)
	}
	return nil
}

type countingWriter struct {
	io.Writer
	count int
}

func (w *countingWriter) Write(p []byte) (int, error) {
	w.count += len(p)
	return w.Writer.Write(p)
}
