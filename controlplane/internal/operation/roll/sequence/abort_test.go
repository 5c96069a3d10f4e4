package sequence

import (
	"testing"
	"time"

	"github.com/keelson/keelson/controlplane/internal/operation/roll/snapshot"
	"github.com/keelson/keelson/internal/protocol/report"
)

func TestAReplacementThatOnlyBorrowedEtcdHasNotWorked(t *testing.T) {
	for want, member := range map[bool]report.Etcd{
		false: {Step: "mount: unknown file system"},
		true:  {Step: "waiting for a quorum", LastQuorum: time.Now()},
	} {
		snap := &snapshot.Snapshot{
			Agents:     map[string]report.Agent{"i-2": {Report: report.Machine{LastGood: 2}}},
			Protokubes: []report.Protokube{{Machine: "i-2", Etcd: []report.Etcd{member}}},
		}
		if hasWorked(snap, "i-2") != want {
			t.Errorf("with %+v, want %t", member, want)
		}
	}
}
