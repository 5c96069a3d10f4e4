//go:build e2e && linux

package adopt

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/keelson/keelson/controlplane/internal/operation/update"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/tests/testenv"
	"github.com/keelson/keelson/tests/testenv/apiserver"
	"github.com/keelson/keelson/tests/testenv/awstest"
	"github.com/keelson/keelson/tests/testenv/kopstest"
	"github.com/keelson/keelson/tests/testenv/netnstest"
)

// TestAdoptWhatKopsMakes has the real kOps create each shape of cluster. Each is adopted, given back, and adopted for good.
func TestAdoptWhatKopsMakes(t *testing.T) {
	programs := kopstest.Build(t)
	if !netnstest.Enter(t, "") {
		return
	}
	recordLife = 0
	serveNames(t)
	api := apiserver.Start(t, "--disable-admission-plugins=ServiceAccount")
	const one, three = "--zones us-east-2a ", "--zones us-east-2a,us-east-2b,us-east-2c --control-plane-count 3 --node-count 1 "
	for _, shape := range []struct {
		name, kubernetes, etcd, flags string
		interrupted                   bool
	}{
		{"default.k8s.local", "1.34.3", kopstest.EtcdVersion, one, true},
		{"public.example.com", "1.32.9", "3.5.25", one + "--dns public", false},
		{"balanced.example.com", "1.34.3", kopstest.EtcdVersion, three + "--dns public --api-loadbalancer-type public --discovery-store s3://discovery/cluster", false},
		{"private.example.com", "1.33.5", "3.5.25", one + "--topology private --dns public --bastion --networking amazonvpc", false},
		{"private.k8s.local", "1.34.3", kopstest.EtcdVersion, three + "--topology private --dns none --api-loadbalancer-type internal --networking calico", false},
	} {
		t.Run(shape.name, func(t *testing.T) {
			a := newAccount(t, programs, api, shape.name, shape.kubernetes, shape.etcd, strings.Fields(shape.flags))
			if plan := a.kops.Plan(t, a.name); plan != "" {
				t.Fatalf("kOps' own second plan is not empty:\n%s", plan)
			}
			resources, files := a.resources(), a.files(t)
			a.adopt(t, shape.interrupted)
			wantKept(t, resources, a.resources())
			a.wantKopsFenced(t)

			a.repeat(t, shape.interrupted, (*Adoption).Abort)
			a.HoldOperatorTo(nil)
			if plan := a.kops.Plan(t, a.name); plan != "" {
				t.Errorf("after the abort kOps plans:\n%s", plan)
			}
			if now := a.resources(); !slices.Equal(now, resources) {
				t.Errorf("before the adoption AWS had\n%v\nand after the abort\n%v", resources, now)
			}
			if now := a.files(t); !maps.Equal(now, files) {
				t.Errorf("before the adoption the store had\n%v\nand after the abort\n%v", files, now)
			}

			a.adopt(t, false)
			a.repeat(t, shape.interrupted, (*Adoption).Commit)
			wantKept(t, resources, a.resources())
			a.wantEmptyPlan(t)
			if a.open(t).MayAbort() == nil || a.open(t).MayFinish(t.Context()) == nil {
				t.Error("it may be aborted, or finished while the workers are kOps'")
			}

			a.replaceWorkers(t)
			a.repeat(t, shape.interrupted, (*Adoption).Finish)
			// Only kOps' machines and controllers needed these.
			wantKept(t, slices.DeleteFunc(resources, regexp.MustCompile(`^(lt|key)-|kops-controller|(dns-controller|termination-handler)\.kube-system`).MatchString), a.resources())
			a.wantEmptyPlan(t)
			if plan := must(a.open(t).Status(t.Context())); plan.Stage != "Finished" {
				t.Errorf("the stage is %s", plan.Stage)
			}
		})
	}
}

// resources leaves out the machines, and what comes and goes with them.
func (a *account) resources() []string {
	for _, v := range kopstest.Volumes(context.Background(), ec2.NewFromConfig(a.Config())) {
		a.volumes[v.ID] = true
	}
	return slices.DeleteFunc(a.Everything(awstest.Region), func(id string) bool {
		return regexp.MustCompile(`^(i|eni|vol)-`).MatchString(id) && !a.volumes[id]
	})
}

func wantKept(t *testing.T, before, after []string) {
	t.Helper()
	if lost := slices.DeleteFunc(slices.Clone(before), func(id string) bool { return slices.Contains(after, id) }); len(lost) > 0 {
		t.Errorf("these are gone: %v", lost)
	}
}

// files returns the digest of each object in the store.
func (a *account) files(t *testing.T) map[string]string {
	files := map[string]string{}
	for _, e := range must(a.root.List(t.Context(), "")) {
		data, _, err := store.Read(t.Context(), a.root, e.Key)
		files[e.Key] = fmt.Sprintf("%.4x", sha256.Sum256(must(data, err)))
	}
	return files
}

func (a *account) adopt(t *testing.T, interrupted bool) {
	t.Helper()
	a.Calls()
	start := time.Now()
	plan, err := a.open(t).Check(t.Context())
	if err != nil || len(plan.Obstacles) > 0 {
		t.Fatalf("%v %+v", err, plan)
	}
	t.Logf("the first run took %s", time.Since(start))
	if calls := a.Calls(); slices.ContainsFunc(calls, awstest.Call.Writes) {
		t.Errorf("the first run writes: %v", slices.DeleteFunc(calls, func(c awstest.Call) bool { return !c.Writes() }))
	}
	a.repeat(t, interrupted, func(adoption *Adoption, ctx context.Context) error { return adoption.Run(ctx, plan) })
	for _, m := range kopstest.Machines(t.Context(), ec2.NewFromConfig(a.Config())) {
		if m.Kops == m.ControlPlane {
			t.Errorf("only the control plane should be Keelson's, and there is %+v", m)
		}
	}
}

// repeat runs a command to its end. If interrupted, each run is cut off by its first change to the cloud that no run made before.
func (a *account) repeat(t *testing.T, interrupted bool, command func(*Adoption, context.Context) error) {
	t.Helper()
	defer a.Inject(awstest.Faults{})
	seen := map[string]bool{}
	for runs := 1; ; runs++ {
		ctx, cut := context.WithCancel(t.Context())
		a.Inject(awstest.Faults{Lose: func(c awstest.Call) bool {
			if key := c.Action + c.Params.Get("AutoScalingGroupName") + c.Params.Get("InstanceId"); interrupted && c.Writes() && c.Service != "s3" && !seen[key] {
				seen[key] = true
				cut()
			}
			return false
		}})
		err := command(a.open(t), ctx)
		wasCut := ctx.Err() != nil
		if cut(); err == nil {
			t.Logf("it took %d runs", runs)
			return
		} else if !wasCut {
			t.Fatal(err)
		}
	}
}

func (a *account) wantKopsFenced(t *testing.T) {
	t.Helper()
	a.HoldOperatorTo(nil)
	a.Calls()
	if output, _ := a.kops.Try(t, "get", "clusters"); strings.Contains(output, "panic") {
		t.Errorf("kOps cannot list the store:\n%s", output)
	}
	for _, command := range []string{"update cluster --yes", "delete cluster --yes", "rolling-update cluster --cloudonly --force --yes", "create cluster --zones us-east-2a --yes"} {
		if output, err := a.kops.Try(t, append(strings.Fields(command), "--name", a.name)...); err == nil || !strings.Contains(output, "ThisClusterIsAdoptedByKeelson") {
			t.Errorf("kops %s: %v\n%s", command, err, output)
		}
	}
	if i := slices.IndexFunc(a.Calls(), func(c awstest.Call) bool { return c.Writes() && c.Service != "s3" }); i >= 0 {
		t.Error("kOps has changed something")
	}
}

func (a *account) wantEmptyPlan(t *testing.T) {
	t.Helper()
	adoption := a.open(t)
	if plan := must(must(update.Prepare(t.Context(), adoption.c, must(adoption.parse(adoption.c)))).Plan(t.Context())); len(plan.Resources) > 0 {
		t.Errorf("the second plan has %+v", plan.Resources)
	}
}

// replaceWorkers does as a roll would.
func (a *account) replaceWorkers(t *testing.T) {
	for _, m := range must(a.open(t).inherited(t.Context())) {
		must(autoscaling.NewFromConfig(a.Config()).TerminateInstanceInAutoScalingGroup(t.Context(),
			&autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &m.ID, ShouldDecrementDesiredCapacity: new(false)}))
	}
	testenv.Eventually(t, func() error { return a.open(t).MayFinish(t.Context()) })
}
