package harness

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	callPause   = 100 * time.Millisecond
	callTimeout = 10 * time.Second
)

// Calls is how a run of calls to the API went.
type Calls struct {
	Count int
	// Failures has a line for each call that was not answered with 200 in time.
	Failures []string
	// Deferred counts the calls that reached a server in the instant of its stop, and that it told to come back.
	Deferred int
	// Gap is the longest time without a good answer, and Took how long the run lasted.
	Gap, Took time.Duration
}

func (c Calls) String() string {
	return fmt.Sprintf("%.1fs: %d calls, %d failed, %d deferred, longest gap %.1fs", c.Took.Seconds(), c.Count, len(c.Failures), c.Deferred, c.Gap.Seconds())
}

// caller is plain HTTP/2, since client-go would repeat a call whose connection broke.
type caller struct {
	client *http.Client
	url    string
}

// Calling reads from etcd through the API ten times a second while do runs, and repeats no call that fails.
// Like an operator, it exports a new credential when the cluster's keys change.
func (c *Cluster) Calling(do func()) Calls {
	c.T.Helper()
	var current atomic.Pointer[caller]
	current.Store(c.newCaller())
	ctx, stop := context.WithCancel(c.T.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { c.followKeys(ctx, &current) })

	var mu sync.Mutex
	var calls Calls
	began := time.Now()
	answered := began
	call := func() {
		sent := time.Since(began)
		deferred, err := current.Load().call()
		mu.Lock()
		defer mu.Unlock()
		if calls.Count++; deferred {
			calls.Deferred++
		}
		if err != nil {
			calls.Failures = append(calls.Failures, fmt.Sprintf("at %.1fs: %v", sent.Seconds(), err))
			return
		}
		calls.Gap, answered = max(calls.Gap, time.Since(answered)), time.Now()
	}
	running.Go(func() {
		for tick := time.Tick(callPause); ctx.Err() == nil; <-tick {
			running.Go(call)
		}
	})
	do()
	took := time.Since(began)
	time.Sleep(3 * time.Second) // A server may stop just after the command has ended.
	stop()
	running.Wait()
	calls.Took, calls.Gap = took, max(calls.Gap, time.Since(answered))
	return calls
}

func (c *Cluster) newCaller() *caller {
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	if err != nil {
		c.T.Error(err)
		return nil
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		c.T.Error(err)
	}
	return &caller{client, config.Host + "/api/v1/namespaces/default"}
}

func (c *Cluster) followKeys(ctx context.Context, current *atomic.Pointer[caller]) {
	read := func() (keys string) {
		for _, name := range []string{"keys.json", "private/keys.json"} {
			data, _ := os.ReadFile(filepath.Join(c.Store, c.Name, name)) // Each layout of the store has one of them.
			keys += string(data)
		}
		return keys
	}
	for known := read(); ctx.Err() == nil; time.Sleep(callPause) {
		if now := read(); now != known && c.Try("export", "kubeconfig", "--admin").Err() == nil {
			known = now
			current.Store(c.newCaller())
		}
	}
}

// call follows a Retry-After once, within its time: the server has then not begun the request.
func (c *caller) call() (deferred bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url, nil)
	if err != nil {
		return false, err
	}
	for {
		response, err := c.client.Do(request)
		if err != nil {
			return deferred, err
		}
		body, err := io.ReadAll(response.Body)
		_ = response.Body.Close()
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		switch {
		case err != nil || response.StatusCode == http.StatusOK:
			return deferred, err
		case deferred || seconds == 0:
			return deferred, fmt.Errorf("%s: %.200s", response.Status, body)
		}
		deferred = true
		time.Sleep(time.Duration(seconds) * time.Second)
	}
}
