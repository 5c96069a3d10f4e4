package engine

import "fmt"

// graph holds the edges between resources, by index.
type graph struct {
	needs      []int // how many resources each one waits for
	dependents [][]int
}

// newGraph refuses a repeated ID, a need that is not declared, and a cycle.
func newGraph(resources []Resource) (*graph, error) {
	index := make(map[ID]int, len(resources))
	for i, r := range resources {
		if _, seen := index[r.ID()]; seen {
			return nil, fmt.Errorf("%s is declared twice", r.ID())
		}
		index[r.ID()] = i
	}
	g := &graph{needs: make([]int, len(resources)), dependents: make([][]int, len(resources))}
	for i, r := range resources {
		for _, id := range r.Needs() {
			j, ok := index[id]
			if !ok {
				return nil, fmt.Errorf("%s needs %s, which is not declared", r.ID(), id)
			}
			g.needs[i]++
			g.dependents[j] = append(g.dependents[j], i)
		}
	}
	if i := g.onCycle(); i >= 0 {
		return nil, fmt.Errorf("%s waits on a cycle of needs", resources[i].ID())
	}
	return g, nil
}

// onCycle returns a resource that could never start, or -1.
func (g *graph) onCycle() int {
	waiting := append([]int(nil), g.needs...)
	for ready := g.roots(); len(ready) > 0; ready = ready[1:] {
		for _, d := range g.dependents[ready[0]] {
			if waiting[d]--; waiting[d] == 0 {
				ready = append(ready, d)
			}
		}
	}
	for i, n := range waiting {
		if n > 0 {
			return i
		}
	}
	return -1
}

func (g *graph) roots() []int {
	var roots []int
	for i, n := range g.needs {
		if n == 0 {
			roots = append(roots, i)
		}
	}
	return roots
}
