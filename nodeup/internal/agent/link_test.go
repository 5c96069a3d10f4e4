package agent

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/record"
	"github.com/keelson/keelson/tests/testenv"
)

func TestWithoutABalancerAMachineTriesEachProtokube(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.blobs[nodeconfig.JoinFile] = []byte(`{"version": 1, "balancer": "192.0.2.3", "controlPlane": ["192.0.2.3", "192.0.2.4"], "ca": "ca"}`)
		m.publish(1, flag("v"))
		m.start()
		m.ready(1, 5*time.Second)
		renders := func(want string) {
			m.within(5*time.Second, "the addresses "+want, func() bool { return m.read(controlPlaneFile) == want })
		}
		renders("[192.0.2.3 192.0.2.4]")
		m.edit(func() { m.controlPlane = iplist.Of("192.0.2.3", "192.0.2.4", "192.0.2.5") })
		renders("[192.0.2.3 192.0.2.4 192.0.2.5]")
		for _, up := range []string{"192.0.2.5:3988", "192.0.2.3:3988", "192.0.2.4:3988"} {
			m.cut(func() error {
				if m.dialled != up {
					return wire.ErrUnreachable
				}
				return nil
			})
			time.Sleep(10 * time.Second)
			m.edit(func() {
				if m.dialled != up || m.clients > 3 {
					t.Errorf("only %s is up, and the machine calls %s, with %d clients made", up, m.dialled, m.clients)
				}
			})
		}
	})
}

func TestProtokubeIsNotToldThatItIsUnreachable(t *testing.T) {
	simulate(t, flag("v"), func(m *machine) {
		m.cut(unreachable)
		m.stop()
		m.reboot()
		m.problem(report.ProtokubeUnreachable, time.Second)
		m.edit(func() { m.slowWatch, m.reports = time.Second, nil })
		m.cut(nil)
		m.ready(1, 0)
		m.within(time.Minute, "protokube hears that it is ready", func() bool { return m.last().Phase == report.Ready })
		m.edit(func() {
			for _, r := range m.reports {
				if len(r.Problems) > 0 {
					t.Errorf("it was told %+v", r.Problems)
				}
			}
		})
	})
}

// Certificates are renewed when the addresses change, and one address as a list is no change.
func TestAMachineOfAnEarlierReleaseKeepsItsCertificates(t *testing.T) {
	testenv.Kept(t, "machine", func(t *testing.T, root string) {
		store, err := record.Open(&host.Host{Root: root})
		if err != nil {
			t.Fatal(err)
		}
		if r := store.Get(); !r.Credentials.Serves(credentialsNeeded(r, r.Credentials.Received)) {
			t.Error("its certificates would be renewed")
		}
	})
}
