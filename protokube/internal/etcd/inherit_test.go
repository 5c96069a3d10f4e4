package etcd

import (
	"path/filepath"
	"reflect"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keelson/keelson/internal/stored/state"
)

func protoField(number protowire.Number, value string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
}

func managerRecord(token string) []byte {
	nodes := protoField(7, protoField(1, "etcd-a")+protoField(2, "https://a")) + protoField(7, protoField(1, "etcd-b"))
	return []byte(protoField(2, protoField(5, token)+nodes) + protoField(3, "3.5.25") + "\x20\x01")
}

func TestEtcdManagersRecordIsRead(t *testing.T) {
	got, err := parseManagerState(managerRecord("token"))
	if want := (managerState{token: "token", version: "3.5.25", members: []string{"etcd-a", "etcd-b"}, quarantined: true}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, bad := range [][]byte{nil, managerRecord("token")[:9], managerRecord(""), managerRecord("."), managerRecord(".."), managerRecord("a/b")} {
		if got, err := parseManagerState(bad); err == nil {
			t.Errorf("%q gives %+v", bad, got)
		}
	}
}

func FuzzManagerState(f *testing.F) {
	f.Add(managerRecord("token"))
	f.Fuzz(func(t *testing.T, message []byte) {
		if s, err := parseManagerState(message); err == nil && filepath.Dir(filepath.Join("/data", s.token)) != "/data" {
			t.Errorf("the token %q leads out of the directory", s.token)
		}
	})
}

func TestInheritedMembersKeepTheirNamesForOneGeneration(t *testing.T) {
	n := naming{"events", &state.EtcdLayout{Prefix: "etcd-events-", Domain: ".internal.example.com"}}
	for generation, want := range map[int]string{
		1: "etcd-events-a=https://etcd-events-a.internal.example.com:2381", 2: "a=https://a.events.g2.etcd.keelson.internal:2381",
	} {
		if got := n.initialCluster([]string{"a"}, generation); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if member, got := n.parsePeerURL(n.peerURL("a", generation)); member != "a" || got != generation {
			t.Errorf("generation %d is read as %s of %d", generation, member, got)
		}
	}
	if _, generation := n.parsePeerURL("https://etcd-events-a.internal.other.com:2381"); generation != 0 {
		t.Error("another cluster's member is taken for ours")
	}
}
