package infra

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/aws/platform"
	"github.com/keelson/keelson/internal/cloud/aws/policy"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/cloud/rights"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

func encoded(statements ...policy.Statement) []json.RawMessage {
	return each(statements, func(s policy.Statement) json.RawMessage {
		data, _ := json.Marshal(s) // strings always encode
		return data
	})
}

// document returns a policy without white space.
func document(statements []json.RawMessage) string {
	data, _ := json.Marshal(struct { // each statement has been parsed
		Version   string
		Statement []json.RawMessage
	}{policy.Version, statements})
	return string(data)
}

// parseStatements reads the statements that a spec gives as text.
func parseStatements(text string) (statements []json.RawMessage, err error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	var checked []struct{ Effect string }
	if err := json.Unmarshal([]byte(text), &checked); err != nil {
		if _, wrongShape := errors.AsType[*json.UnmarshalTypeError](err); wrongShape {
			return nil, errors.New(`must be a JSON list of statements, such as [{"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"}]`)
		}
		return nil, fmt.Errorf("is not JSON: %w", err)
	}
	for i, s := range checked {
		if s.Effect != "Allow" && s.Effect != "Deny" {
			return nil, fmt.Errorf("statement %d needs the Effect Allow or Deny", i+1)
		}
	}
	err = json.Unmarshal([]byte(text), &statements)
	return statements, err
}

// statementsOf returns each statement of a policy with its keys in order. What is not a list of them is one.
func statementsOf(text string) []string {
	var parsed struct{ Statement []map[string]any }
	if json.Unmarshal([]byte(text), &parsed) != nil {
		return without([]string{text}, []string{""})
	}
	return each(parsed.Statement, func(s map[string]any) string {
		data, _ := json.Marshal(s) // it was JSON
		return string(data)
	})
}

// comparePolicy runs put if a policy, as IAM returns it, has other statements than the wanted one.
func comparePolicy(d *resource.Diff, path, have, want string, put func(context.Context) error) {
	if text, err := url.PathUnescape(have); err == nil && !strings.HasPrefix(have, "{") {
		have = text
	}
	from, to, before := statementsOf(have), statementsOf(want), len(d.Fields)
	for _, s := range without(from, to) {
		d.Field(path, s, "")
	}
	for _, s := range without(to, from) {
		d.Field(path, "", s)
	}
	if len(d.Fields) > before {
		d.Then(put)
	}
}

// storeStatements translates a role's rights in the store.
func (b *builder) storeStatements(r nodeconfig.Role) []policy.Statement {
	may := rights.InStore(r, b.ref.UID)
	if len(may.Read) == 0 {
		return nil
	}
	statements := policy.InStore(may, b.partition, b.stored.Bucket, b.stored.Prefix)
	// The bucket's default key is not known here. Through S3 alone, a key opens only the objects that the role may read.
	return append(statements, policy.Allow("*", policy.KeyActions(may)...).If("StringEquals", "kms:ViaService", "s3."+b.stored.Region+".amazonaws.com"))
}

func (b *builder) machineRole(r nodeconfig.Role) role {
	statements := append(b.storeStatements(r), platform.Statements(b.ref.Spec, b.partition, b.ref.UID, r)...)
	if b.keepsKopsPolicy() { // It still serves the addons, and the role has no room for their rights twice.
		statements = append(b.storeStatements(r), platform.OwnStatements(b.ref.Spec, b.partition, b.ref.UID, r)...)
	}
	if r == nodeconfig.ControlPlane && slices.ContainsFunc(b.model.Groups, cloud.Group.AutoRepaired) {
		statements = append(statements, platform.Replacing(b.ref.UID))
	}
	out := role{
		key: names.Plural(r), Name: b.machineRoleName(r), Inline: map[string][]json.RawMessage{ownPolicy: encoded(statements...)},
		// Only because EC2 alone may assume the role does a session's name prove an instance's ID.
		Trust: policy.Statement{Effect: "Allow", Action: policy.List{"sts:AssumeRole"}, Principal: map[string]policy.List{"Service": {"ec2." + names.Domain(b.region)}}},
	}
	meant := func(key string) bool { parsed, _ := spec.ParseRole(key); return string(parsed) == string(r) }
	for _, key := range slices.Sorted(maps.Keys(b.spec.AdditionalPolicies)) {
		if meant(key) {
			more, _ := parseStatements(b.spec.AdditionalPolicies[key]) // Complete has checked
			out.Inline["additional"] = append(out.Inline["additional"], more...)
		}
	}
	for key, arns := range b.spec.ExternalPolicies {
		if meant(key) {
			out.Attached = append(out.Attached, arns...)
		}
	}
	return out
}
