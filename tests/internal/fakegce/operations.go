package fakegce

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// delay is the least time that an operation takes.
const delay = 3 * time.Millisecond

// operation is a change that takes effect after its request was answered.
type operation struct {
	object
	// finish makes the change. It returns errLater while it cannot yet.
	finish func() *Failure
	waits  int
}

var errLater = &Failure{}

func (c *Cloud) start(resource string, finish func() *Failure) (object, *Failure) {
	name := "operation-" + strconv.Itoa(1_000_000+c.next())
	op := &operation{object: object{"name": name, "status": "RUNNING", "targetLink": root + resource}, finish: finish}
	locate(op.object, resource)
	c.operations[scope(resource)+"/operations/"+name] = op
	c.poke()
	return op.object, nil
}

// locate sets the zone or the region of what lies in one.
func locate(o object, resource string) {
	if kind := collection(scope(resource)); kind == "zones" || kind == "regions" {
		o[strings.TrimSuffix(kind, "s")] = root + scope(resource)
	}
}

// wait answers its first call at once, as GCE may, so that a client which takes any answer for the end is caught.
func (c *Cloud) wait(r *request) (object, *Failure) {
	op := c.operations[path.Dir(r.path)]
	if op == nil {
		return nil, notFound(path.Dir(r.path))
	}
	if op.waits++; op.waits > 1 {
		c.await(r.Request, func() bool { return op.finish == nil })
	}
	return op.object, nil
}

func (c *Cloud) poke() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

var capital = regexp.MustCompile(`[A-Z]`)

func (f *Failure) code() string { return strings.ToUpper(capital.ReplaceAllString(f.Reason, "_$0")) }

// work finishes operations and keeps groups at their size.
func (c *Cloud) work(stop <-chan struct{}) {
	for {
		select {
		case <-stop:
			return
		case <-c.wake:
			time.Sleep(delay)
		}
		c.mu.Lock()
		c.tend()
		for _, name := range slices.Sorted(maps.Keys(c.operations)) {
			op := c.operations[name]
			if op.finish == nil {
				continue
			}
			failure := op.finish()
			if failure == errLater {
				c.poke()
				continue
			}
			if op.finish, op.object["status"] = nil, "DONE"; failure != nil {
				op.object["httpErrorStatusCode"] = failure.Status
				op.object["error"] = object{"errors": []any{object{"code": failure.code(), "message": failure.Message}}}
			}
		}
		c.outside(Machines.Changed)
		c.changed.Broadcast()
		c.mu.Unlock()
	}
}

// outside calls the real machines, if there are any, with the lock released.
func (c *Cloud) outside(f func(Machines) error) {
	if c.opts.Machines == nil {
		return
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	if err := f(c.opts.Machines); err != nil {
		c.t.Error(err)
	}
}
