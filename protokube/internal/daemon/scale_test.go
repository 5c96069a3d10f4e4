package daemon_test

import (
	"context"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/protokube/internal/daemon"
	"github.com/keelson/keelson/tests/testenv"
)

const scaleEnv = "KEELSON_TEST_SCALE"

type scale struct {
	join, retarget, cpu time.Duration
	mebibytes           float64
	StoreCalls          int64
	Listings            int64
}

// BenchmarkScale starts 500 and then 5,000 agents at once against one protokube in another process.
// Each joins, fetches its config and two certificates, watches, and reports every ten seconds.
func BenchmarkScale(b *testing.B) {
	var small, large scale
	for b.Loop() {
		small, large = runScale(b, 500, 500), runScale(b, 5000, 5000)
	}
	b.ReportMetric(0, "ns/op")
	atMost := func(target, value float64, name string) {
		if b.ReportMetric(value, name); value > target {
			b.Errorf("%s is %.3g, and the target is at most %g", name, value, target)
		}
	}
	atMost(30, large.join.Seconds(), "join-s")
	atMost(2, large.retarget.Seconds(), "retarget-s")
	atMost(500, large.mebibytes, "protokube-MiB")
	b.ReportMetric(large.cpu.Seconds(), "protokube-cpu-s")
	b.ReportMetric(float64(large.StoreCalls), "store-calls")
	b.ReportMetric(float64(large.Listings), "cloud-listings")
	atMost(12, large.join.Seconds()/small.join.Seconds(), "time-growth")
	b.ReportMetric(large.cpu.Seconds()/small.cpu.Seconds(), "cpu-growth")
	atMost(12, large.mebibytes/small.mebibytes, "memory-growth")
}

// BenchmarkTwentyThousand is BenchmarkScale with 20,000 agents. Only 1,000 are joining at a time: they share a processor,
// and if all began at once, each one's handshake would outlast its timeout.
func BenchmarkTwentyThousand(b *testing.B) {
	const agents, target = 20_000, 60
	var result scale
	for b.Loop() {
		result = runScale(b, agents, 1000)
	}
	each := result.mebibytes * 1024 / agents
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(result.join.Seconds(), "join-s")
	b.ReportMetric(result.retarget.Seconds(), "retarget-s")
	b.ReportMetric(result.cpu.Seconds(), "protokube-cpu-s")
	if b.ReportMetric(each, "KiB/agent"); each >= target {
		b.Errorf("protokube takes %.1f KiB for each agent, and the target is under %d", each, target)
	}
}

// BenchmarkScaleServer is the other process. It serves until its input ends.
func BenchmarkScaleServer(b *testing.B) {
	args := strings.Split(os.Getenv(scaleEnv), "\n")
	if len(args) != 4 {
		b.Skip("run by BenchmarkScale")
	}
	go daemon.LimitGarbage(b.Context())
	c := openCluster(b, args[0], args[1])
	c.port = args[2]
	for i := range must(strconv.Atoi(args[3])) {
		c.cloud.launch(scaleID(i), "nodes", fmt.Sprintf("10.0.%d.%d", i>>8, i&255))
	}
	c.adjust = func(o *daemon.Options) { o.Network = tunnelNetwork{new(net.Dialer), b, c.tunnel()} }
	c.start(1)
	must(io.Copy(io.Discard, os.Stdin))
	if err := json.NewEncoder(os.Stderr).Encode(scale{StoreCalls: c.store.calls.Load(), Listings: c.cloud.listings.Load()}); err != nil {
		b.Fatal(err)
	}
}

func (c *cluster) tunnel() string { return c.subnet + "2:" + c.port }

func scaleID(i int) string { return fmt.Sprintf("i-%017x", i) }

func runScale(b *testing.B, agents, atOnce int) (result scale) {
	c := newCluster(b)
	server := exec.Command(must(os.Executable()), "-test.run=^$", "-test.bench=ScaleServer", "-test.benchtime=1x")
	server.Env = append(os.Environ(), scaleEnv+"="+strings.Join([]string{c.dir, c.subnet, c.port, strconv.Itoa(agents)}, "\n"))
	input, counts := must(server.StdinPipe()), must(server.StderrPipe())
	defer input.Close()
	if err := server.Start(); err != nil {
		b.Fatal(err)
	}
	p := &protokube{address: c.subnet + "1:" + c.port}
	admin := wire.NewAdmin(p.address, c.keys())
	testenv.Eventually(b, func() error { return admin.Poke(b.Context()) })

	ctx, cancel := context.WithCancel(b.Context())
	var running, joined, retargeted sync.WaitGroup
	defer running.Wait()
	defer cancel()
	begin, joining, ids := make(chan struct{}), make(chan struct{}, atOnce), make([]string, agents)
	joined.Add(agents)
	retargeted.Add(agents)
	sockets, tunnel := socketsForAgents(), newTunnelDialer(c.tunnel())
	for i := range ids {
		ids[i] = scaleID(i)
		options := c.options(p, ids[i])
		if i >= sockets {
			options.Dialer = tunnel
		}
		a := must(wire.NewAgent(options))
		keys := map[string]crypto.PublicKey{wire.CertKubelet: must(pki.NewKey()).Public(), wire.CertKubeletServer: must(pki.NewKey()).Public()}
		running.Go(func() {
			<-begin
			joining <- struct{}{}
			simulate(ctx, b, a, keys, sync.OnceFunc(func() { <-joining; joined.Done() }), sync.OnceFunc(retargeted.Done))
		})
	}
	start := time.Now()
	close(begin)
	joined.Wait()
	result.join = time.Since(start)

	// The clock starts before protokube can have read the new target.
	next := c.publish(nil)
	start = time.Now()
	c.assign(wire.Target{Revision: next}, ids...)
	if err := admin.Poke(ctx); err != nil {
		b.Error(err)
	}
	retargeted.Wait()
	result.retarget = time.Since(start)
	if reported := len(must(admin.Status(ctx)).Agents()); reported != agents {
		b.Errorf("the status has %d of %d agents", reported, agents)
	}

	// Not the child's Maxrss, which starts from this process's.
	_, peak, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", server.Process.Pid)))), "VmHWM:")
	result.mebibytes = must(strconv.ParseFloat(strings.Fields(peak)[0], 64)) / 1024
	if err := errors.Join(input.Close(), json.NewDecoder(counts).Decode(&result), server.Wait()); err != nil {
		b.Fatal(err)
	}
	result.cpu = server.ProcessState.UserTime() + server.ProcessState.SystemTime()
	b.Logf("%d agents: %+v", agents, result)
	return result
}

// simulate makes the calls of a nodeup, and like it tries again when protokube is busy.
func simulate(ctx context.Context, b *testing.B, a *wire.Agent, keys map[string]crypto.PublicKey, joined, retargeted func()) {
	defer a.Close()
	defer retargeted()
	defer joined()
	status := report.Machine{Version: 1, Phase: report.Ready, Applied: 1, Timeline: make([]report.Mark, 12), Certificates: make([]report.Certificate, 2)}
	var reporter sync.WaitGroup
	defer reporter.Wait()
	reporting := sync.OnceFunc(func() {
		reporter.Go(func() {
			for tick := time.Tick(10 * time.Second); ctx.Err() == nil; {
				if a.Report(ctx, status) == nil {
					joined()
				}
				select {
				case <-tick:
				case <-ctx.Done():
				}
			}
		})
	})
	for _, call := range []func() error{
		func() error { _, err := a.Join(ctx); return err },
		func() error { _, err := a.Config(ctx, 1); return err },
		func() error { _, err := a.Certificates(ctx, 1, keys); return err },
		func() error {
			return a.Watch(ctx, func(e wire.Event) {
				if reporting(); e.Target != nil && e.Target.Revision == 2 {
					retargeted()
				}
			})
		},
	} {
		for err := call(); err != nil && ctx.Err() == nil; err = call() {
			if errors.Is(err, wire.ErrRefused) {
				b.Error(err)
				return
			}
			time.Sleep(250 * time.Millisecond)
		}
	}
}
