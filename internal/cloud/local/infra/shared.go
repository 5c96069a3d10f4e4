package infra

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/keelson/keelson/internal/cloud/local/api"
)

type readStatus func(context.Context) (api.Status, error)

// shared lets callers that come together use one read, which they must not change. Each resource asks for the whole
// status, so a plan would otherwise grow with the square of the groups. No caller gets a read that began before it came.
func shared(read readStatus) readStatus {
	var (
		begun  atomic.Int64
		mu     sync.Mutex
		latest int64 // the last read that succeeded
		status api.Status
	)
	return func(ctx context.Context) (api.Status, error) {
		before := begun.Load()
		mu.Lock()
		defer mu.Unlock()
		if latest <= before {
			number := begun.Add(1)
			fresh, err := read(ctx)
			if err != nil {
				return fresh, err
			}
			latest, status = number, fresh
		}
		return status, nil
	}
}
