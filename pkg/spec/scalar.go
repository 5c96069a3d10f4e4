package spec

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Duration is a length of time, written like 90s or 1h30m.
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	v, err := time.ParseDuration(string(text))
	*d = Duration(v)
	return err
}

// Quantity is a Kubernetes resource quantity, such as 200m, 2 or 100Mi.
type Quantity string

// UnmarshalJSON takes a string or a number.
func (q *Quantity) UnmarshalJSON(data []byte) error { return stringOrNumber(data, (*string)(q)) }

// IntOrPercent is a count of machines, such as 2, or a share of a group, such as 25%.
type IntOrPercent string

// UnmarshalJSON takes a string or a number.
func (v *IntOrPercent) UnmarshalJSON(data []byte) error { return stringOrNumber(data, (*string)(v)) }

// Of returns the count for a group of the given size.
func (v IntOrPercent) Of(size int, roundUp bool) (int, error) {
	digits, percent := strings.CutSuffix(string(v), "%")
	n, err := strconv.ParseUint(digits, 10, 20)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%q is neither a count nor a percentage", string(v))
	case !percent:
		return int(n), nil
	case roundUp:
		return (int(n)*size + 99) / 100, nil
	}
	return int(n) * size / 100, nil
}

func stringOrNumber(data []byte, into *string) error {
	var n json.Number
	if json.Unmarshal(data, &n) == nil {
		*into = n.String()
		return nil
	}
	return json.Unmarshal(data, into)
}

// Empty is a choice that has no settings, written {}.
type Empty struct{}

// EnvVar is an environment variable.
type EnvVar struct {
	// Name is the variable's name.
	Name string `json:"name"`
	// Value is the variable's value.
	Value string `json:"value,omitempty"`
}
