package agent

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Under -race, Go 1.26 crashes when two threads fire timers of one bubble, as they do with timers that are due when made.
func TestWaitsThatAreOverReturnAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				for i := range time.Duration(100_000) {
					wait(t.Context(), nil, -i)
				}
			})
		}
		group.Wait()
		if passed := time.Since(start); passed != 0 {
			t.Errorf("they took %s", passed)
		}
	})
}
