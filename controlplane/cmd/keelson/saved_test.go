package main

import (
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
)

func TestASpecAsPeopleSaveItIsStoredLikeTheCleanOne(t *testing.T) {
	isolate(t)
	demo, err := os.ReadFile("testdata/demo.yaml")
	must(t, err)
	const labels = "  nodeLabels:\n    team: ops\n  hooks:\n  - manifest: |\n      # Grüße, 世界 🚢\n      ExecStart=/bin/true\n  kubelet:\n    nodeLabels:\n      team: ops\n"
	clean := string(demo) + labels
	stored := func(t *testing.T, text, format string) string {
		t.Setenv("KEELSON_STATE_STORE", t.TempDir())
		if r := try(t, text, "create", "-f", "-"); r.code != 0 {
			t.Fatal(r.stderr)
		}
		return keelson(t, "get", "all", "demo.k8s.local", "-o", format)
	}
	want := stored(t, clean, "json")
	if diff := cmp.Diff(objects(t, clean), objects(t, want)); diff != "" {
		t.Fatal(diff)
	}
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+crlf)))
	must(t, err)
	for name, text := range map[string]string{
		"CRLF":                  crlf,
		"a BOM":                 "\ufeff" + crlf,
		"UTF-16":                string(wide),
		"comments":              "# ours\n" + strings.ReplaceAll(clean, "spec:\n", "spec: # é\n  # more\n"),
		"empty documents":       "---\n" + strings.ReplaceAll(clean, "---\n", "---\n# gone\n---\n\n---\n") + "---\n",
		"anchors":               strings.NewReplacer("\n  nodeLabels:\n", "\n  nodeLabels: &labels\n", "      team: ops\n", "      <<: *labels\n").Replace(clean),
		"JSON":                  want,
		"JSON with tabs":        "\ufeff" + strings.ReplaceAll(want, "\n  ", "\r\n\t"),
		"no newline at its end": strings.TrimSpace(clean),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, stored(t, text, "json")); diff != "" {
				t.Error(diff)
			}
		})
	}
}
