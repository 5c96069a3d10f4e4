// Package policy holds IAM policy documents.
package policy

import "encoding/json"

// Version is that of the policy language.
const Version = "2012-10-17"

// Document is a policy.
type Document struct {
	Version   string
	Statement []Statement
}

// Statement allows or denies actions.
type Statement struct {
	Effect    string
	Principal map[string]List `json:",omitempty"`
	Action    List            `json:",omitempty"`
	Resource  List            `json:",omitempty"`
	// Condition maps an operator to keys, and each key to its values.
	Condition map[string]map[string]List `json:",omitempty"`
}

// Allow returns a statement that allows actions on a resource, which may be "*".
func Allow(resource string, actions ...string) Statement {
	return Statement{Effect: "Allow", Action: actions, Resource: List{resource}}
}

// If returns the statement with one more condition, such as ("StringEquals", "aws:ResourceTag/KEY", "VALUE").
func (s Statement) If(operator, key string, values ...string) Statement {
	conditions := map[string]map[string]List{operator: {key: values}}
	for op, keys := range s.Condition {
		if conditions[op] == nil {
			conditions[op] = map[string]List{}
		}
		for k, v := range keys {
			conditions[op][k] = v
		}
	}
	s.Condition = conditions
	return s
}

// List is a list of strings. As in IAM, a list of one is written without brackets.
type List []string

// MarshalJSON implements json.Marshaler.
func (l List) MarshalJSON() ([]byte, error) {
	if len(l) == 1 {
		return json.Marshal(l[0])
	}
	return json.Marshal([]string(l))
}

// UnmarshalJSON implements json.Unmarshaler.
func (l *List) UnmarshalJSON(data []byte) error {
	var one string
	if json.Unmarshal(data, &one) == nil {
		*l = List{one}
		return nil
	}
	return json.Unmarshal(data, (*[]string)(l))
}
