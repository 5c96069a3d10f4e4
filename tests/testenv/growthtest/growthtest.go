// Package growthtest lets a benchmark compare what commands cost on a usual input and on one ten times as large.
package growthtest

import (
	"fmt"
	"testing"
	"time"
)

// maxGrowth is how many times its cost a command may have on ten times the input.
const maxGrowth = 12

// Cost is what a command took. CPU is its own, without that of servers and machines.
type Cost struct{ Wall, CPU time.Duration }

func (c Cost) String() string {
	return fmt.Sprintf("%.3f s (%.3f)", c.Wall.Seconds(), c.CPU.Seconds())
}

// Table holds the costs of commands.
type Table struct {
	// CPUOnly leaves wall time out of the verdict, where most of it is a stand-in's.
	CPUOnly bool

	names []string
	// costs are by scale and name.
	costs map[int]map[string]Cost
}

// Record takes a command's cost. Of several under one name the least counts, since a busy computer only adds to it.
type Record func(name string, cost Cost)

// Run measures at the scales 1 and 10, prints the rows of a Markdown table, and fails for each command that grows too fast.
func (t *Table) Run(b *testing.B, measure func(b *testing.B, scale int, record Record)) {
	t.costs = map[int]map[string]Cost{1: {}, 10: {}}
	for _, scale := range []int{1, 10} {
		b.Run(fmt.Sprint("x", scale), func(b *testing.B) {
			for b.Loop() {
				measure(b, scale, func(name string, cost Cost) { t.record(scale, name, cost) })
			}
		})
	}
	fmt.Println("| Command | Usual: wall (CPU) | Tenfold: wall (CPU) | Growth: wall (CPU) |\n|---|---|---|---|")
	for _, name := range t.names {
		usual, large := t.costs[1][name], t.costs[10][name]
		if usual == (Cost{}) || large == (Cost{}) {
			fmt.Printf("| `%s` | %s | %s | |\n", name, usual, large)
			continue
		}
		wall, cpu := large.Wall.Seconds()/usual.Wall.Seconds(), large.CPU.Seconds()/usual.CPU.Seconds()
		fmt.Printf("| `%s` | %s | %s | %.1f (%.1f) |\n", name, usual, large, wall, cpu)
		if cpu > maxGrowth || wall > maxGrowth && !t.CPUOnly {
			b.Errorf("%s grows from %s to %s, and the target is at most %d times", name, usual, large, maxGrowth)
		}
	}
}

func (t *Table) record(scale int, name string, cost Cost) {
	if t.costs[1][name] == (Cost{}) && t.costs[10][name] == (Cost{}) {
		t.names = append(t.names, name)
	}
	if least, again := t.costs[scale][name]; again {
		cost = Cost{min(cost.Wall, least.Wall), min(cost.CPU, least.CPU)}
	}
	t.costs[scale][name] = cost
}
