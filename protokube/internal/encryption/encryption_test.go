package encryption

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// file returns a config with one AES-GCM key, named and filled with a letter.
func file(key string, resources ...string) string {
	secret := base64.StdEncoding.EncodeToString([]byte(strings.Repeat(key, 32)))
	return fmt.Sprintf(`apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: ["%s"]
  providers:
  - aesgcm: {keys: [{name: %s, secret: %s}]}
`, strings.Join(resources, `", "`), key, secret)
}

func outline(t *testing.T, data []byte) string {
	c, ok := parse(data)
	if !ok {
		t.Fatalf("not valid: %s", data)
	}
	var rules []string
	for _, r := range c.Resources {
		line := strings.Join(r.Resources, ",") + "="
		for _, p := range r.Providers {
			aes := struct{ Keys []struct{ Name string } }{[]struct{ Name string }{{"-"}}}
			_ = json.Unmarshal(p["aesgcm"], &aes)
			line += aes.Keys[0].Name
		}
		rules = append(rules, line)
	}
	return strings.Join(rules, " ")
}

func TestMerge(t *testing.T) {
	a, b := file("a", "secrets"), file("b", "secrets")
	for name, tc := range map[string]struct {
		writer  string
		readers []string
		want    string
	}{
		"alone":                    {a, nil, "secrets=a"},
		"the writer is first":      {b, []string{file("c", "secrets"), a, a, b}, "secrets=bca"},
		"a resource is added":      {file("b", "secrets", "configmaps"), []string{a}, "configmaps=b- secrets=ba"},
		"a resource is dropped":    {a, []string{file("b", "secrets", "configmaps")}, "configmaps=-b secrets=ab"},
		"wildcards come last":      {file("b", "*.*"), []string{a, file("c", "*.apps")}, "secrets=ba- *.apps=b-c *.*=b-"},
		"the core group's":         {a, []string{file("b", "*.")}, "secrets=ab *.=-b"},
		"as saved on Windows":      {a, []string{"\ufeff# key\r\n---\r\n" + strings.ReplaceAll(b, "\n", "\r\n")}, "secrets=ab"},
		"a short key reads none":   {a, []string{strings.Replace(b, "secret: YmJi", "secret: ", 1)}, "secrets=a"},
		"a misspelt provider":      {a, []string{strings.Replace(b, "aesgcm", "aesgmc", 1)}, "secrets=a"},
		"a resource with capitals": {a, []string{file("b", "Secrets")}, "secrets=a"},
		"not YAML":                 {a, []string{"{"}, "secrets=a"},
	} {
		t.Run(name, func(t *testing.T) {
			var readers [][]byte
			for _, r := range tc.readers {
				readers = append(readers, []byte(r))
			}
			merged, err := Merge([]byte(tc.writer), readers)
			if err != nil {
				t.Fatal(err)
			}
			if got := outline(t, merged); got != tc.want {
				t.Errorf("got %s, want %s", got, tc.want)
			}
		})
	}
	if got, err := Merge([]byte("{"), [][]byte{[]byte(a)}); string(got) != "{" || err != nil {
		t.Errorf("a bad writer became %s, %v", got, err)
	}
}
