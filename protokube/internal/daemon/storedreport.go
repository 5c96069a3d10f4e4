package daemon

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/mirror"
)

// rewriteAfter is the longest pause between two writes of the report. keelson takes one that is 45 s old for a dead protokube's.
const rewriteAfter = 30 * time.Second

// writeReports leaves a copy of the report in the store, for when no protokube can be reached.
// In an idle cluster, one that says nothing new waits for rewriteAfter.
func (d *Daemon) writeReports(ctx context.Context) {
	var written time.Time
	var said [sha256.Size]byte
	for pause := time.Second; wait.Sleep(ctx, pause); {
		r := d.status()
		pause = min(5*time.Second+time.Duration(len(r.Agents))*5*time.Millisecond, rewriteAfter)
		says := gist(r)
		if left := rewriteAfter - time.Since(written); left > 0 && says == said && d.bell.Unchanged(written) {
			pause = min(pause, left)
			continue
		}
		writing, cancel := context.WithTimeout(ctx, mirror.Timeout)
		err := d.opts.State.WriteReport(writing, r)
		cancel()
		if d.problems.Set("reports", report.StoreUnreadable, err); err == nil {
			written, said = r.Time, says
		}
	}
}

// gist is a digest of a report without the times and sizes that move in a healthy cluster.
func gist(r report.Protokube) [sha256.Size]byte {
	h := sha256.New()
	out := json.NewEncoder(h)
	for _, a := range r.Agents {
		a.Connected, a.Received, a.Report.Time = current(a, r.Time), time.Time{}, time.Time{}
		_ = out.Encode(a) // Neither a report nor a hash can fail.
	}
	for _, e := range r.Etcd {
		e.LastQuorum, e.LastBackup, e.Room, e.Members = time.Time{}, time.Time{}, nil, slices.Clone(e.Members)
		for i := range e.Members {
			e.Members[i].Revision, e.Members[i].Size = 0, 0
		}
		_ = out.Encode(e)
	}
	r.Time, r.Agents, r.Etcd = time.Time{}, nil, nil
	_ = out.Encode(r)
	return [sha256.Size]byte(h.Sum(nil))
}
