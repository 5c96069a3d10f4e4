package node

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson/keelson/internal/drain"
	"github.com/keelson/keelson/internal/report"
	"github.com/keelson/keelson/protokube/internal/wake"
)

// heedNotices drains each machine that the cloud is about to take, until it is empty or gone.
func (c *Controller) heedNotices(ctx context.Context, agents []report.Agent) {
	noticed := map[string]bool{}
	for _, a := range agents {
		if a.Report.Notice == nil {
			continue
		}
		noticed[a.ID] = true
		if c.draining[a.ID] == nil {
			ctx, cancel := context.WithCancel(ctx)
			c.draining[a.ID] = cancel
			go c.empty(ctx, a)
		}
	}
	for id, cancel := range c.draining {
		if !noticed[id] {
			cancel()
			delete(c.draining, id)
		}
	}
}

func (c *Controller) empty(ctx context.Context, a report.Agent) {
	c.opts.Log.Info("draining on the cloud's notice", "node", a.Node, "notice", a.Report.Notice.Kind)
	resource := "drain of " + a.Node
	defer c.opts.Problems.Set(resource, "", nil)
	for {
		err := c.evict(ctx, a.Node)
		if err == nil || apierrors.IsNotFound(err) {
			c.opts.Log.Info("drained", "node", a.Node)
			return
		}
		c.opts.Problems.Set(resource, report.ProtokubeFailed, err)
		if !wake.Sleep(ctx, time.Second, nil) {
			return
		}
	}
}

// evict cordons a Node and asks each of its pods to go, within their budgets.
func (c *Controller) evict(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := c.api.Nodes().Patch(ctx, name, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	if err != nil {
		return fmt.Errorf("cordon node %s: %w", name, err)
	}
	pods, err := drain.Pods(ctx, c.api, name)
	if err != nil {
		return err
	}
	return drain.Evict(ctx, c.api, pods)
}
