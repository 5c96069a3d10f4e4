package live

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/wait"
)

// reminders is how many times its patience a Watchdog leaves between two of its lines.
const reminders = 5

// Streams are a command's standard streams.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Watchdog says on standard error what a command waits for, once that has been silent for a while. It writes only
// whole lines between the command's own, and none while the command asks a question or a View shows what goes on.
type Watchdog struct {
	stderr   io.Writer
	patience time.Duration
	began    time.Time

	mu sync.Mutex
	// active is when a stream was last used, and spoke when the watchdog last wrote.
	active, spoke time.Time
	// holds counts the reasons to keep quiet: reads and writes under way, views on the screen, and callers of Hold.
	holds   int
	midLine bool
	waits   []*awaited
}

type awaited struct {
	what  string
	since time.Time
}

type watchdogKey struct{}

// NewWatchdog returns a watchdog, and the streams that the command must use in place of the given ones.
func NewWatchdog(s Streams, patience time.Duration) (*Watchdog, Streams) {
	d := &Watchdog{stderr: s.Stderr, patience: patience, began: time.Now(), active: time.Now()}
	return d, Streams{input{s.Stdin, d}, output{s.Stdout, d}, output{s.Stderr, d}}
}

// Start watches until stop is called, after which nothing more is written. Await and Hold need its context.
func (d *Watchdog) Start(ctx context.Context) (_ context.Context, stop func()) {
	// An interrupted command may take a while to wind up.
	watching, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var loop sync.WaitGroup
	loop.Go(func() {
		for wait.Sleep(watching, d.patience/10) {
			d.check(time.Now())
		}
	})
	return context.WithValue(ctx, watchdogKey{}, d), func() { cancel(); loop.Wait() }
}

func (d *Watchdog) check(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.holds > 0 || d.midLine || now.Sub(d.active) < d.patience || now.Sub(d.spoke) < reminders*d.patience {
		return
	}
	d.spoke = now
	elapsed := now.Sub(d.began).Round(time.Second)
	if len(d.waits) == 0 {
		fmt.Fprintf(d.stderr, "Still working (%s).\n", elapsed)
		return
	}
	// The latest wait says the most, unless it is one of the short calls that a longer one repeats.
	reason := d.waits[0]
	for _, w := range d.waits {
		if now.Sub(w.since) >= d.patience/2 {
			reason = w
		}
	}
	fmt.Fprintf(d.stderr, "Still waiting (%s): %s\n", elapsed, plain(strings.TrimPrefix(reason.what, "waiting: ")))
}

// Await names what the command waits for until end is called. Waits may nest and overlap.
func Await(ctx context.Context, what string) (end func()) {
	d, _ := ctx.Value(watchdogKey{}).(*Watchdog)
	return d.await(what)
}

func (d *Watchdog) await(what string) (end func()) {
	if d == nil {
		return func() {}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	w := &awaited{what, time.Now()}
	d.waits = append(d.waits, w)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.waits = slices.DeleteFunc(d.waits, func(other *awaited) bool { return other == w })
	}
}

// Hold keeps the watchdog quiet until release is called: while another program has the streams, or silence is news.
func Hold(ctx context.Context) (release func()) {
	d, _ := ctx.Value(watchdogKey{}).(*Watchdog)
	return d.hold()
}

func (d *Watchdog) hold() (release func()) {
	if d == nil {
		return func() {}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holds++
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.holds, d.active = d.holds-1, time.Now()
	}
}

func (d *Watchdog) setMidLine(midLine bool) {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.midLine = midLine
}

type output struct {
	io.Writer
	watchdog *Watchdog
}

func (o output) Write(p []byte) (int, error) {
	if len(p) > 0 {
		defer o.watchdog.hold()()
		o.watchdog.setMidLine(p[len(p)-1] != '\n')
	}
	return o.Writer.Write(p)
}

type input struct {
	io.Reader
	watchdog *Watchdog
}

func (i input) Read(p []byte) (int, error) {
	defer i.watchdog.hold()()
	defer i.watchdog.setMidLine(false) // The answer ends the line of its question.
	return i.Reader.Read(p)
}
