package cloud

import (
	"context"

	"github.com/keelson/keelson/internal/engine"
)

// Removals returns resources that remove each thing after all that uses it.
func Removals(owned []Owned) []engine.Resource {
	users := map[engine.ID][]engine.ID{}
	for _, o := range owned {
		for _, used := range o.Uses {
			users[used] = append(users[used], o.ID)
		}
	}
	var resources []engine.Resource
	for _, o := range owned {
		resources = append(resources, engine.Func{
			Name:     o.ID,
			Requires: users[o.ID],
			Compare: func(context.Context) (*engine.Change, error) {
				return &engine.Change{Action: engine.Delete, Apply: o.Remove}, nil
			},
		})
	}
	return resources
}
