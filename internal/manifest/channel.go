package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson/keelson/pkg/channel"
)

// ErrPlainManifest says that a file is well-formed YAML but not a channel.
var ErrPlainManifest = errors.New("not a channel file")

// DecodeChannel returns the entries of a channel file, each with its name filled in, and a
// warning for each field that it does not know: kOps ignores these, so they cannot be errors.
func DecodeChannel(data []byte) (addons []channel.Addon, warnings []string, err error) {
	if len(data) > MaxSize {
		return nil, nil, ErrTooLarge
	}
	var channels, others int
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, nil, err
		}
		if len(document.Content) == 0 || document.Content[0].Tag == "!!null" {
			continue
		}
		root := document.Content[0]
		var head struct{ Kind string }
		if _ = root.Decode(&head); head.Kind != channel.Kind && !hasKind(root) {
			others++
			continue
		}
		channels++
		var file channel.Addons
		if err := root.Decode(&file); err != nil {
			return nil, nil, err
		}
		warnings = append(warnings, unknownFields(root, reflect.TypeOf(file))...)
		for i, addon := range file.Spec.Addons {
			if addon.Name = cmp.Or(addon.Name, file.Metadata.Name); addon.Name == "" {
				return nil, nil, fmt.Errorf("spec.addons[%d]: name is missing, and so is metadata.name", i)
			}
			addons = append(addons, addon)
		}
	}
	switch {
	case channels == 0 && others == 0:
		return nil, nil, errors.New("the file is empty")
	case channels == 0:
		return nil, nil, ErrPlainManifest
	case others > 0:
		return nil, nil, errors.New("kind: Addons is mixed with other documents: move those to a manifest")
	}
	return addons, warnings, nil
}

// hasKind finds "kind: Addons" in a mapping that does not decode, such as one with a repeated key.
func hasKind(node *yaml.Node) bool {
	for pair := range slices.Chunk(node.Content, 2) {
		if len(pair) == 2 && pair[0].Value == "kind" && pair[1].Value == channel.Kind {
			return true
		}
	}
	return false
}

func unknownFields(node *yaml.Node, t reflect.Type) (warnings []string) {
	switch {
	case t.Kind() == reflect.Pointer:
		return unknownFields(node, t.Elem())
	case t.Kind() == reflect.Slice:
		for _, item := range node.Content {
			warnings = append(warnings, unknownFields(item, t.Elem())...)
		}
	case t.Kind() == reflect.Struct && t != reflect.TypeFor[channel.Metadata]() && node.Kind == yaml.MappingNode:
		known := reflect.VisibleFields(t)
		for pair := range slices.Chunk(node.Content, 2) {
			i := slices.IndexFunc(known, func(field reflect.StructField) bool {
				name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
				return name == pair[0].Value
			})
			if i >= 0 {
				warnings = append(warnings, unknownFields(pair[1], known[i].Type)...)
			} else if pair[0].Tag != "!!merge" {
				warnings = append(warnings, fmt.Sprintf("line %d: unknown field %q is ignored", pair[0].Line, pair[0].Value))
			}
		}
	}
	return warnings
}
