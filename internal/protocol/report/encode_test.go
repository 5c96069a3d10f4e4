package report

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
)

func TestEncodeMeansTheSameAsMarshal(t *testing.T) {
	agents := []Agent{{ID: "a", Report: Machine{Version: 1, Timeline: make([]Mark, 100)}}, {ID: `"b"`, Connected: true}}
	for name, protokubes := range map[string][]Protokube{
		"none":      {},
		"no agents": {{Version: 1, Machine: "i-1"}},
		"several":   {{Version: 1, Agents: agents, Problems: []Problem{{Message: "}"}}}, {Version: 1, Agents: agents[:1]}},
	} {
		want := Cluster{protokubes}
		var text bytes.Buffer
		var got Cluster
		if err := want.Encode(&text); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal(text.Bytes(), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v in %s", name, err, &text)
		}
	}
}
