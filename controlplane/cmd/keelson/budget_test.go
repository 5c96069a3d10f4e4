package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const (
	// maxSize is that of the stripped program. Helm's templates call methods by name, so the linker keeps every method
	// of a type that reaches an interface, and each cloud service's client costs all of its operations.
	maxSize = 140_000_000
	// maxInitAllocations stands in for the time before main, which every command pays: about 20 ms for 100,000.
	maxInitAllocations = 120_000
)

var initLine = regexp.MustCompile(`(?m)^init \S+ @.* (\d+) allocs$`)

func TestWhatEveryCommandPaysToStart(t *testing.T) {
	program := filepath.Join(t.TempDir(), "keelson")
	run := func(variable, name string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Env = append(os.Environ(), variable)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", name, err, output)
		}
		return string(output)
	}
	run("CGO_ENABLED=0", "go", "build", "-tags", "grpcnotrace", "-ldflags", "-s -w", "-o", program, ".")
	info, err := os.Stat(program)
	if must(t, err); info.Size() > maxSize {
		t.Errorf("keelson has %d bytes, and may have %d", info.Size(), maxSize)
	}

	total, costly := 0, []string{}
	for _, match := range initLine.FindAllStringSubmatch(run("GODEBUG=inittrace=1", program, "version"), -1) {
		count, err := strconv.Atoi(match[1])
		must(t, err)
		if total += count; count > maxInitAllocations/50 {
			costly = append(costly, match[0])
		}
	}
	if t.Logf("%.1f MB, %d allocations before main", float64(info.Size())/1e6, total); total == 0 || total > maxInitAllocations {
		t.Errorf("packages allocate %d times before main, and may %d times. The most:\n%s", total, maxInitAllocations, strings.Join(costly, "\n"))
	}
}
