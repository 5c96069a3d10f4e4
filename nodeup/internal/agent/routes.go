package agent

import (
	"maps"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/wire"
	"github.com/keelson/keelson/nodeup/internal/record"
)

func (a *Agent) updateRoutes(delta wire.Routes) {
	old, byNode := a.routes.Load().Table, map[string]wire.Route{}
	if !delta.Full {
		for _, route := range old {
			byNode[route.Node] = route
		}
	}
	for _, node := range delta.Removed {
		delete(byNode, node)
	}
	for _, route := range delta.Set {
		byNode[route.Node] = route
	}
	table := slices.AppendSeq([]wire.Route{}, maps.Values(byNode))
	slices.SortFunc(table, func(a, b wire.Route) int { return strings.Compare(a.Node, b.Node) })
	if old != nil && slices.Equal(table, old) {
		return
	}
	a.routes.Store(&record.Routes{Table: table})
	a.changes.send()
	a.setTrouble(troubleRoutes, record.WriteRoutes(a.Host, table))
}
