package spec

import (
	"fmt"
	"strconv"
)

// Settings is a JSON object whose keys belong to another program: a component's flags, or
// an addon's options. Nil means that the spec leaves the object out; {} is empty but not nil.
//
// Values are bool, string, int64, float64, []any and map[string]any. An accessor takes the
// path to a nested value, and gives the zero value for one that is absent or of another type.
type Settings map[string]any

// Get returns the value at path, and whether there is one.
func (s Settings) Get(path ...string) (any, bool) {
	var v any = map[string]any(s)
	for _, key := range path {
		v = object(v)[key]
	}
	return v, v != nil
}

// Enabled reports whether the object says `enabled: true`.
func (s Settings) Enabled() bool {
	on, _ := s.Bool("enabled")
	return on
}

// Bool returns the boolean at path, and whether there is one.
func (s Settings) Bool(path ...string) (value, ok bool) {
	v, _ := s.Get(path...)
	value, ok = v.(bool)
	return value, ok
}

// Int returns the whole number at path, and whether there is one.
func (s Settings) Int(path ...string) (int, bool) {
	n, err := strconv.Atoi(s.Text(path...))
	return n, err == nil
}

// Text returns the string, number or boolean at path as text.
func (s Settings) Text(path ...string) string {
	v, _ := s.Get(path...)
	return text(v)
}

// List returns the items of the list at path as text. A lone value is a list of one.
func (s Settings) List(path ...string) []string {
	v, ok := s.Get(path...)
	if !ok {
		return nil
	}
	items, ok := v.([]any)
	if !ok {
		items = []any{v}
	}
	out := make([]string, len(items))
	for i, item := range items {
		out[i] = text(item)
	}
	return out
}

// Object returns the object at path.
func (s Settings) Object(path ...string) Settings {
	v, _ := s.Get(path...)
	return object(v)
}

// Map returns the object at path with its values as text.
func (s Settings) Map(path ...string) map[string]string {
	o := s.Object(path...)
	if o == nil {
		return nil
	}
	out := make(map[string]string, len(o))
	for key, v := range o {
		out[key] = text(v)
	}
	return out
}

// Merge returns s with over laid on it: objects merge key by key, and any other value,
// an explicit false or 0 included, replaces. Neither input is changed.
func (s Settings) Merge(over Settings) Settings {
	if s == nil && over == nil {
		return nil
	}
	out := make(Settings, len(s)+len(over))
	for _, layer := range []Settings{s, over} {
		for key, v := range layer {
			if o := object(v); o != nil {
				v = map[string]any(object(out[key]).Merge(o))
			}
			if v != nil {
				out[key] = v
			}
		}
	}
	return out
}

func object(v any) Settings {
	switch v := v.(type) {
	case map[string]any:
		return v
	case Settings:
		return v
	}
	return nil
}

func text(v any) string {
	switch v := v.(type) {
	case nil, []any, map[string]any, Settings:
		return ""
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return fmt.Sprint(v)
}
