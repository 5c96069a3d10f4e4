package fakegce

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// document is a discovery document, or one of its resources.
type document struct {
	ServicePath string
	Parameters  map[string]*schema
	Schemas     map[string]*schema
	Resources   map[string]*document
	Methods     map[string]*method
}

type schema struct {
	Ref                             string `json:"$ref"`
	Type, Format, Pattern, Location string
	Required, ReadOnly              bool
	Enum                            []string
	Properties                      map[string]*schema
	Items, AdditionalProperties     *schema
	Annotations                     struct{ Required []string }
}

type method struct {
	ID, HTTPMethod, Path, FlatPath string
	Parameters                     map[string]*schema
	Request, Response              *schema

	doc      *document
	segments []string
}

// methods holds those of all five APIs, as the client's own module ships them.
var methods = sync.OnceValues(func() (all []*method, err error) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "google.golang.org/api").Output()
	if err != nil {
		return nil, fmt.Errorf("find the module google.golang.org/api: %w", err)
	}
	for _, api := range []string{"compute", "iam", "cloudresourcemanager", "dns", "storage"} {
		data, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), api, "v1", api+"-api.json"))
		doc := &document{}
		if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(data, doc); err != nil {
			return nil, err
		}
		for queue := []*document{doc}; len(queue) > 0; queue = queue[1:] {
			for _, m := range queue[0].Methods {
				m.doc, m.segments = doc, strings.Split(doc.ServicePath+cmp.Or(m.FlatPath, m.Path), "/")
				all = append(all, m)
			}
			for _, child := range queue[0].Resources {
				queue = append(queue, child)
			}
		}
	}
	// Of two paths that match, the one with fewer variables wins.
	variables := func(m *method) int { return strings.Count(strings.Join(m.segments, ""), "{") }
	slices.SortFunc(all, func(a, b *method) int { return cmp.Or(variables(a)-variables(b), cmp.Compare(a.ID, b.ID)) })
	return all, nil
})

// match returns the path's variables, or nil if the request is not for this method.
func (m *method) match(r *http.Request, segments []string) map[string]string {
	if r.Method != m.HTTPMethod || len(segments) != len(m.segments) {
		return nil
	}
	variables := map[string]string{}
	for i, segment := range m.segments {
		name, verb, variable := strings.Cut(strings.TrimPrefix(segment, "{"), "}")
		if value, ok := strings.CutSuffix(segments[i], verb); variable && ok && value != "" && !strings.Contains(value, ":") {
			variables[name] = value
		} else if segment != segments[i] {
			return nil
		}
	}
	return variables
}

// validate checks a request's variables, query and body.
func (m *method) validate(variables map[string]string, query url.Values, body object) error {
	for name, value := range variables {
		if p := m.Parameters[name]; p != nil {
			if err := p.text(name, value); err != nil {
				return err
			}
		}
	}
	for name := range query {
		p := cmp.Or(m.Parameters[name], m.doc.Parameters[name])
		if p == nil || p.Location != "query" {
			return fmt.Errorf("there is no parameter %s", name)
		}
		if err := p.text(name, query.Get(name)); err != nil && name != "alt" {
			return err
		}
	}
	for name, p := range m.Parameters {
		if p.Required && p.Location == "query" && !query.Has(name) {
			return fmt.Errorf("the parameter %s is required", name)
		}
	}
	if (m.Request == nil) != (body == nil) {
		return fmt.Errorf("the body is %v, and the method's request is %v", body, m.Request)
	}
	if body == nil {
		return nil
	}
	return m.check("resource", m.Request, body)
}

var patterns sync.Map

func (s *schema) text(path, value string) error {
	if s.Pattern != "" {
		pattern, ok := patterns.Load(s.Pattern)
		if !ok {
			pattern, _ = patterns.LoadOrStore(s.Pattern, regexp.MustCompile("^(?:"+s.Pattern+")$"))
		}
		if !pattern.(*regexp.Regexp).MatchString(value) {
			return fmt.Errorf("Invalid value for field '%s': '%s'. Must be a match of regex '%s'", path, value, s.Pattern) //nolint:staticcheck // Google's words.
		}
	}
	if s.Enum != nil && !slices.Contains(s.Enum, value) {
		return fmt.Errorf("%s is %q, which is not one of %v", path, value, s.Enum)
	}
	if _, err := strconv.ParseFloat(value, 64); err != nil && strings.Contains(s.Format, "int") {
		return fmt.Errorf("%s is %q, which is not a number", path, value)
	}
	return nil
}

func (m *method) resolve(s *schema) *schema {
	if s != nil && s.Ref != "" {
		return m.doc.Schemas[s.Ref]
	}
	return s
}

func (m *method) check(path string, s *schema, value any) error {
	s = m.resolve(s)
	kind := ""
	switch value := value.(type) {
	case bool:
		kind = "boolean"
	case float64:
		kind = map[bool]string{true: "number", false: "integer"}[s.Type == "number"]
	case string:
		if kind = "string"; s.Type == kind {
			return s.text(path, value)
		}
	case []any:
		kind = "array"
		for i := 0; i < len(value) && s.Type == kind; i++ {
			if err := m.check(fmt.Sprintf("%s[%d]", path, i), s.Items, value[i]); err != nil {
				return err
			}
		}
	case object:
		if kind = "object"; s.Type == kind {
			return m.checkFields(path, s, value)
		}
	}
	if kind != s.Type {
		return fmt.Errorf("%s is %v, which is not of type %s", path, value, s.Type)
	}
	return nil
}

func (m *method) checkFields(path string, s *schema, fields object) error {
	for name, field := range s.Properties {
		if _, given := fields[name]; !given && slices.Contains(field.Annotations.Required, m.ID) {
			return fmt.Errorf("%s.%s is required", path, name)
		}
	}
	for name, value := range fields {
		field := cmp.Or(s.Properties[name], s.AdditionalProperties)
		if field == nil || field.ReadOnly && name != "fingerprint" {
			return fmt.Errorf("%s has no field %s that can be set", path, name)
		}
		if err := m.check(path+"."+name, field, value); err != nil {
			return err
		}
	}
	return nil
}

// mask is the parameter "fields" as a tree. An empty one selects everything.
type mask map[string]mask

// parseMask reads a list such as "a,b/c,d(e,f)" up to its closing parenthesis, and returns the rest.
func parseMask(text string, into mask) string {
	for at := into; text != ""; {
		end := strings.IndexAny(text+",", ",/()")
		name, separator := text[:end], (text + ",")[end]
		text = text[min(end+1, len(text)):]
		if name != "" && at[name] == nil {
			at[name] = mask{}
		}
		switch separator {
		case '/':
			at = at[name]
		case '(':
			text, at = parseMask(text, at[name]), into
		case ')':
			return text
		default:
			at = into
		}
	}
	return ""
}

func (k mask) check(m *method, s *schema) error {
	if s = m.resolve(s); s.Items != nil {
		s = m.resolve(s.Items)
	}
	for name, child := range k {
		field := cmp.Or(s.Properties[name], s.AdditionalProperties)
		if field == nil {
			return fmt.Errorf("invalid field selection %s", name)
		}
		if err := child.check(m, field); err != nil {
			return err
		}
	}
	return nil
}

func (k mask) apply(value any) any {
	if len(k) == 0 {
		return value
	}
	switch value := value.(type) {
	case []any:
		out := make([]any, len(value))
		for i, item := range value {
			out[i] = k.apply(item)
		}
		return out
	case object:
		out := object{}
		for name, field := range value {
			if child, ok := k[name]; ok {
				out[name] = child.apply(field)
			} else if child, ok := k["*"]; ok {
				out[name] = child.apply(field)
			}
		}
		return out
	}
	return value
}
