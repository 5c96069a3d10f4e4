// Package problem keeps the faults that protokube has now, for its report and its log.
package problem

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/report"
)

// Board holds at most one problem for each resource. A loop that retries is logged once, not at each try.
type Board struct {
	log      *slog.Logger
	mu       sync.Mutex
	problems map[string]report.Problem
}

// NewBoard returns an empty board.
func NewBoard(log *slog.Logger) *Board {
	return &Board{log: log, problems: map[string]report.Problem{}}
}

// Set records the outcome of the latest try at a resource. The cause is for an error that has none of its own.
func (b *Board) Set(resource string, cause report.Cause, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	p, known := b.problems[resource]
	if err == nil {
		if known {
			b.log.Info("problem ended", "resource", resource)
			delete(b.problems, resource)
		}
		return
	}
	if !known {
		p = report.Problem{Resource: resource, Since: time.Now()}
		b.log.Warn("problem", "resource", resource, "error", err)
	}
	p.Cause, p.Message = report.CauseOf(err, cause), err.Error()
	b.problems[resource] = p
}

// List returns the problems in order of their resources.
func (b *Board) List() []report.Problem {
	b.mu.Lock()
	defer b.mu.Unlock()
	var list []report.Problem
	for _, resource := range slices.Sorted(maps.Keys(b.problems)) {
		list = append(list, b.problems[resource])
	}
	return list
}
