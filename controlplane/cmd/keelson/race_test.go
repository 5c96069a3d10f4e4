package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson/keelson/internal/store/storetest"
	"github.com/keelson/keelson/pkg/spec"
)

const writers = 8

func TestRacingWriters(t *testing.T) {
	for name, open := range map[string]func(*testing.T) string{
		"directory": func(t *testing.T) string { return t.TempDir() },
		"MinIO":     func(t *testing.T) string { storetest.MinIO(t); return "s3://" + storetest.Bucket + "/clusters" },
		"fake GCS":  func(t *testing.T) string { storetest.FakeGCS(t); return "gs://" + storetest.Bucket },
	} {
		t.Run(name, func(t *testing.T) {
			url := open(t)
			isolate(t)
			t.Setenv("KEELSON_STATE_STORE", url)
			t.Setenv("KEELSON_CLUSTER_NAME", "a.k8s.local")
			t.Run("one creates the cluster", raceToCreate)
			t.Run("no acknowledged edit is lost", raceToEdit)
		})
	}
}

func race(run func(writer int)) {
	var group sync.WaitGroup
	for writer := range writers {
		group.Go(func() { run(writer) })
	}
	group.Wait()
}

func workers(t *testing.T) (group spec.InstanceGroup) {
	must(t, json.Unmarshal([]byte(keelson(t, "get", "ig", "nodes", "-o", "json")), &group))
	return group
}

func raceToCreate(t *testing.T) {
	file := keelson(t, "create", "cluster", "--cloud", "local", "--node-count", "77", "--dry-run")
	won := make(chan int, writers)
	race(func(writer int) {
		if r := try(t, strings.ReplaceAll(file, "Size: 77", fmt.Sprint("Size: ", writer)), "create", "-f", "-"); r.code == 0 {
			won <- writer
		} else if !strings.Contains(r.stderr, "already") && !strings.Contains(r.stderr, "changed by someone else") {
			t.Error(r.stderr)
		}
	})
	if n := len(won); n != 1 {
		t.Fatalf("%d writers were told that they had created the cluster", n)
	}
	if winner, size := <-won, *workers(t).Spec.MinSize; size != winner {
		t.Errorf("writer %d won, and the store has the spec of %d", winner, size)
	}
}

// raceToEdit gives each try a label of its own, so a refused edit that was stored shows as well as a lost one.
func raceToEdit(t *testing.T) {
	var mu sync.Mutex
	acknowledged, refused := map[string]string{}, 0
	race(func(writer int) {
		for attempt, stored := 0, 0; stored < 2 && !t.Failed(); attempt++ {
			label := fmt.Sprintf("writer-%d-try-%d", writer, attempt)
			r := try(t, "", "edit", "ig", "nodes", "--set", "spec.nodeLabels="+label+"=x")
			mu.Lock()
			switch {
			case r.code == 0:
				acknowledged[label], stored = "x", stored+1
			case strings.Contains(r.stderr, "changed by someone else"):
				refused++
			default:
				t.Error(r.stderr)
			}
			mu.Unlock()
		}
	})
	t.Logf("%d edits were stored, and %d refused", len(acknowledged), refused)
	if diff := cmp.Diff(acknowledged, workers(t).Spec.NodeLabels); diff != "" {
		t.Errorf("acknowledged (-) and stored (+) edits differ:\n%s", diff)
	}
}
