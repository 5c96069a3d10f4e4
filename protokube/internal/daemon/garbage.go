package daemon

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/keelson/keelson/internal/wait"
)

// Garbage may grow to maxGarbage between two collections, or in a large heap to minPercent of it.
const maxGarbage, minPercent = 64 << 20, 12

// LimitGarbage sets the process's GOGC until the context ends. Go's default lets a heap double, and most of a large cluster's
// is its machines' connections, which stay. A fixed memory limit would have the collector run without pause in a cluster that outgrew it.
func LimitGarbage(ctx context.Context) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for percent := uint64(100); wait.Sleep(ctx, time.Second); {
		metrics.Read(live)
		if next := min(max(100*maxGarbage/max(live[0].Value.Uint64(), 1), minPercent), 100); next != percent {
			percent = next
			debug.SetGCPercent(int(percent))
		}
	}
}
