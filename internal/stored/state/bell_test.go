package state

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/tests/testenv/memory"
)

// bellLog notes the keys that are written. Each write but the bell's takes delay, and the bell's fails with broken.
type bellLog struct {
	memory.Store
	keys   []string
	delay  time.Duration
	broken error
}

func (l *bellLog) Put(ctx context.Context, key string, body io.Reader, cond store.Condition) (store.Version, error) {
	if key != BellKey {
		time.Sleep(l.delay)
	} else if l.broken != nil {
		return "", l.broken
	}
	l.keys = append(l.keys, key)
	return l.Store.Put(ctx, key, body, cond)
}

func TestTheBellRingsBeforeAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := new(bellLog)
		c := In(log)
		write := func(when, key string, want ...string) {
			t.Helper()
			log.keys = nil
			if _, err := store.Write(t.Context(), c.Store, key, nil, store.Condition{}); !errors.Is(err, log.broken) || !slices.Equal(log.keys, want) {
				t.Errorf("%s: wrote %q, want %q; %v", when, log.keys, want, err)
			}
		}
		write("before protokube has made a bell", OutputsKey, OutputsKey)
		if err := c.Ring(t.Context()); err != nil {
			t.Fatal(err)
		}
		time.Sleep(ringCovers)
		write("what protokube does not follow", OutcomesKey, OutcomesKey)
		write("the first write", OutputsKey, BellKey, OutputsKey)
		write("one just after it", AssignmentsKey, AssignmentsKey)
		time.Sleep(ringCovers)
		log.delay = ringLasts
		write("a slow one", AssignmentsKey, BellKey, AssignmentsKey, BellKey)
		time.Sleep(ringCovers)
		log.broken = errors.New("refused")
		write("one that cannot be announced", AssignmentsKey)
	})
}
