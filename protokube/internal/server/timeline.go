package server

import (
	"cmp"
	"slices"

	"github.com/keelson/keelson/internal/protocol/report"
)

// A boot's timeline is most of a report, and those of 20,000 machines would be more than keelson decodes.
// So in a cluster of more than manyMachines, protokube keeps fewMarks of each.
const manyMachines, fewMarks = 1000, 8

// shorten keeps, in their order, the step that ended last, by which diagnosis tells slow from stuck, and the longest others.
func shorten(timeline []report.Mark) []report.Mark {
	if len(timeline) <= fewMarks {
		return timeline
	}
	order := make([]int, len(timeline))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return timeline[b].End.Compare(timeline[a].End) })
	slices.SortFunc(order[1:], func(a, b int) int {
		return cmp.Compare(timeline[b].End.Sub(timeline[b].Start), timeline[a].End.Sub(timeline[a].Start))
	})
	slices.Sort(order[:fewMarks])
	kept := make([]report.Mark, fewMarks)
	for i := range kept {
		kept[i] = timeline[order[i]]
	}
	return kept
}
