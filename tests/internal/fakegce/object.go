package fakegce

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// object is a resource as JSON. One store holds all kinds, as one set of discovery documents describes them.
type object = map[string]any

// root starts every link between Compute Engine's resources.
const root = "https://www.googleapis.com/compute/v1/"

func at(o object, keys ...string) (value any) {
	value = o
	for _, key := range keys {
		parent, _ := value.(object)
		value = parent[key]
	}
	return value
}

func text(o object, keys ...string) string { s, _ := at(o, keys...).(string); return s }

func child(o object, keys ...string) object { c, _ := at(o, keys...).(object); return c }

func list(o object, keys ...string) []any { l, _ := at(o, keys...).([]any); return l }

func children(o object, keys ...string) (all []object) {
	for _, item := range list(o, keys...) {
		all = append(all, item.(object))
	}
	return all
}

// number reads a field of 32 bits, which is a JSON number, or of 64, which is a string.
func number(o object, keys ...string) int {
	n, _ := strconv.Atoi(fmt.Sprint(at(o, keys...)))
	return n
}

// convert copies a value into another type with the same JSON.
func convert[T any](from any) (to T) {
	data, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(data, &to)
	}
	if err != nil {
		panic(err)
	}
	return to
}

// walk visits every field and item under a value, with the key of the nearest field.
func walk(key string, value any, visit func(key string, value any)) {
	visit(key, value)
	switch value := value.(type) {
	case object:
		for key, field := range value {
			walk(key, field, visit)
		}
	case []any:
		for _, item := range value {
			walk(key, item, visit)
		}
	}
}

// links returns the paths of the resources that one needs.
func links(o object) (paths []string) {
	walk("", o, func(key string, value any) {
		link, _ := value.(string)
		descriptive := []string{"selfLink", "region", "zone", "users", "instanceGroup", "machineType", "type", "nextHopGateway", "nextHopInstance", "instances"}
		if rest, ok := strings.CutPrefix(link, root); ok && !slices.Contains(descriptive, key) {
			paths = append(paths, rest)
		}
	})
	return paths
}

// merge applies a JSON merge patch.
func merge(o, patch object) {
	for key, value := range patch {
		if inner, ok := value.(object); ok && child(o, key) != nil {
			merge(child(o, key), inner)
		} else {
			o[key] = value
		}
	}
}

// collection returns the kind in a resource's path, such as "firewalls".
func collection(resource string) string { return path.Base(path.Dir(resource)) }

// scope returns the start of a resource's path, such as "projects/p/zones/z".
func scope(resource string) string { return path.Dir(path.Dir(resource)) }

func projectOf(resource string) string { return strings.Split(resource, "/")[1] }
