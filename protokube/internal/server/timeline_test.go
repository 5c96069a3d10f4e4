package server

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/versioned"
)

// fullTimeline has as many steps as nodeup keeps. Each is shorter, and ends later, than the one before.
func fullTimeline() (timeline []report.Mark) {
	for i := range 64 {
		end := time.Date(2026, 1, 2, 15, 4, i, 123456789, time.UTC)
		timeline = append(timeline, report.Mark{Name: fmt.Sprint("unit/step-", i), Start: end.Add(time.Duration(i-64) * time.Second), End: end})
	}
	return timeline
}

func TestAShortTimelineHasTheLongestStepsAndTheLast(t *testing.T) {
	full := fullTimeline()
	if got, want := shorten(full), append(slices.Clone(full[:fewMarks-1]), full[63]); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTheReportsOf20000MachinesCanBeRead(t *testing.T) {
	machine := report.Machine{
		Version: report.Version, Timeline: shorten(fullTimeline()), Repairs: make([]report.Repair, 20), Certificates: make([]report.Certificate, 2),
		Problems: make([]report.Problem, 3), Policies: new(report.Policies), API: new(report.API),
	}
	var text bytes.Buffer
	must(0, report.Protokube{Agents: slices.Repeat([]report.Agent{{Report: machine}}, 20_000)}.Encode(&text))
	if err := versioned.CheckSize(text.Bytes()); err != nil || text.Len() > 256<<20 {
		t.Errorf("%d MiB: %v", text.Len()>>20, err)
	}
}
