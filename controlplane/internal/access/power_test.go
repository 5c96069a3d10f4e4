package access

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

func TestNothingWaitsForAControlPlaneThatIsOff(t *testing.T) {
	// balancer accepts, and after a while sends its text and hangs up.
	balancer := func(after time.Duration, text string) dialFunc {
		return func(context.Context, string, string) (net.Conn, error) {
			client, server := net.Pipe()
			time.AfterFunc(after, func() {
				if text != "" {
					_, _ = io.WriteString(server, text)
				}
				_ = server.Close()
			})
			return client, nil
		}
	}
	drops := func(ctx context.Context, _, _ string) (net.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	type states = []cloud.MachineState
	for name, c := range map[string]struct {
		dial     dialFunc
		states   states
		cloudErr error
		want     error
		took     time.Duration
		asked    int
	}{
		"a balancer that holds":    {balancer(3*time.Second, ""), states{cloud.Stopped, cloud.Stopped}, nil, errOff, answerTime, 1},
		"one that hangs up":        {balancer(0, ""), states{cloud.Stopped}, nil, errOff, 0, 1},
		"one that drops":           {drops, states{cloud.Stopped}, nil, errOff, answerTime, 1},
		"a quick answer":           {balancer(time.Millisecond, "a"), states{cloud.Running}, nil, nil, time.Millisecond, 0},
		"one machine of two is on": {balancer(time.Second, "a"), states{cloud.Stopped, cloud.Running}, nil, nil, time.Second, 1},
		"a machine that starts":    {balancer(time.Second, ""), states{cloud.Pending}, nil, io.EOF, time.Second, 1},
		"no machine is listed":     {balancer(time.Second, "a"), nil, nil, nil, time.Second, 1},
		"the cloud fails":          {balancer(time.Second, "a"), states{cloud.Stopped}, errors.New("denied"), nil, time.Second, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			groups := []cloud.GroupStatus{{Role: nodeconfig.ControlPlane}, {Role: nodeconfig.Worker, Machines: []cloud.Machine{{State: cloud.Running}}}}
			for _, state := range c.states {
				groups[0].Machines = append(groups[0].Machines, cloud.Machine{State: state})
			}
			asked := 0
			dial := newPower(func(context.Context) ([]cloud.GroupStatus, error) { asked++; return groups, c.cloudErr }).guard(c.dial)
			for range 2 {
				start := time.Now()
				conn, err := dial(t.Context(), "tcp", "")
				if err == nil {
					_, err = conn.Read(make([]byte, 1))
				}
				if took := time.Since(start); !errors.Is(err, c.want) || took != c.took || asked != c.asked {
					t.Errorf("%s: %v after %s and %d calls to the cloud, want %v after %s and %d", name, err, took, asked, c.want, c.took, c.asked)
				}
			}
		})
	}
}

func TestAHostThatIsSilentDoesNotHoldUpTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		conn, err := dialFirst(t.Context(), []string{"off", "refuses", "up", "unused"}, func(ctx context.Context, _, address string) (net.Conn, error) {
			switch address {
			case "off":
				<-ctx.Done()
				return nil, ctx.Err()
			case "up":
				conn, _ := net.Pipe()
				return conn, nil
			case "unused":
				t.Error("a host was dialled after another had accepted")
			}
			return nil, errors.New("refused")
		})
		if took := time.Since(start); conn == nil || took != answerTime {
			t.Errorf("%v after %s", err, took)
		}
	})
}
