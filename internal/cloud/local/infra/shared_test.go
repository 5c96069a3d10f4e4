package infra

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/cloud/local/api"
)

func TestASharedReadIsNeverOlderThanItsCaller(t *testing.T) {
	const callers = 200
	var version, reads atomic.Int64
	read := shared(func(context.Context) (status api.Status, _ error) {
		reads.Add(1)
		status.Version = int(version.Load())
		time.Sleep(20 * time.Millisecond)
		return status, nil
	})
	var group sync.WaitGroup
	for range callers {
		group.Go(func() {
			written := int(version.Add(1))
			if status, err := read(t.Context()); err != nil || status.Version < written {
				t.Errorf("read %d after writing %d: %v", status.Version, written, err)
			}
		})
	}
	if group.Wait(); reads.Load() > callers/4 {
		t.Errorf("%d callers made %d reads", callers, reads.Load())
	}
}
