package etcd

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/protokube/internal/bell"
)

const (
	pollTimeout = 20 * time.Second
	// pollGap bounds the rate of calls to the cloud and the store, however often they are hurried.
	pollGap = 200 * time.Millisecond
)

var errNotAsked = errors.New("it has not answered yet")

// poller keeps the last good answer of something remote, so that a call which hangs holds up no member.
type poller[T any] struct {
	hurry wait.Trigger

	mu    sync.Mutex
	value T
	err   error
}

func newPoller[T any]() *poller[T] { return &poller[T]{hurry: wait.NewTrigger(), err: errNotAsked} }

// get returns the last good answer, and the error of the last attempt.
func (p *poller[T]) get() (T, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.value, p.err
}

func (p *poller[T]) set(value T, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err = err; err == nil {
		p.value = value
	}
}

// run reads until ctx ends, and calls then after each good answer. changes is nil for what is not in the store.
func (p *poller[T]) run(ctx context.Context, changes *bell.Watch, every time.Duration, read func(context.Context) (T, error), then func(T)) {
	for {
		began := time.Now()
		call, cancel := context.WithTimeout(ctx, pollTimeout)
		value, err := read(call)
		cancel()
		if p.set(value, err); err == nil {
			then(value)
		} else {
			began = time.Time{}
		}
		if !wait.Sleep(ctx, pollGap) || !changes.Wait(ctx, began, every, p.hurry) {
			return
		}
	}
}

// pace is the pause between the passes of a loop that has been waiting since a time: short at first, and never long.
func pace(since time.Time) time.Duration {
	return wait.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}.Clamp(time.Since(since) / 10)
}
