//go:build e2e

package bench

import (
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/tests/internal/harness"
	"github.com/keelson/keelson/tests/testenv/growthtest"
)

// stopwatch times keelson's commands. A command line is also its name in the table.
type stopwatch struct {
	b       *testing.B
	keelson func(args ...string) harness.Result
	record  growthtest.Record
	// words holds the values of the placeholders in command lines, such as WORKER.
	words map[string]string
}

// exits times a command that must end with this code.
func (s stopwatch) exits(code int, line string) harness.Result {
	s.b.Helper()
	args := strings.Fields(line)
	for i, arg := range args {
		if value, ok := s.words[arg]; ok {
			args[i] = value
		}
	}
	start := time.Now()
	r := s.keelson(args...)
	if r.Code != code {
		s.b.Errorf("keelson %s: exit code %d, want %d\n%s%s", line, r.Code, code, r.Stdout, r.Stderr)
	} else {
		s.record(line, growthtest.Cost{Wall: time.Since(start), CPU: r.CPU})
	}
	return r
}

// once times commands that change something.
func (s stopwatch) once(lines ...string) {
	s.b.Helper()
	for _, line := range lines {
		s.exits(0, line)
	}
}

// thrice times commands that can be repeated. It leaves out the later rounds of slow ones, whose times vary less.
func (s stopwatch) thrice(lines ...string) {
	s.b.Helper()
	for round, start := 0, time.Now(); round < 3 && time.Since(start) < 10*time.Second; round++ {
		s.once(lines...)
	}
}

// as returns a stopwatch that adds a circumstance to each name.
func (s stopwatch) as(circumstance string) stopwatch {
	record := s.record
	s.record = func(name string, cost growthtest.Cost) { record(name+" # "+circumstance, cost) }
	return s
}
