package upstream

import (
	"strings"
	"testing"
)

var (
	runc         = File{URL: "https://example.com/v1/runc.amd64"}
	right, other = strings.Repeat("ab", 32), strings.Repeat("cd", 32)
)

var checksumFiles = map[string]struct{ text, want string }{
	"bare":            {right, right},
	"bare, by hand":   {"\ufeff" + strings.ToUpper(right) + "\r\n", right},
	"signed list":     {"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n" + other + "  runc.amd64.asc\n" + right + "  runc.amd64\n", right},
	"binary, in path": {right + " *release/runc.amd64\r\n", right},
	"another file":    {other + "  runc.arm64\n", ""},
	"SHA-512":         {right + right + "  runc.amd64\n", ""},
	"a login page":    {"<html>Sign in</html>", ""},
	"empty":           {"", ""},
}

func TestDigest(t *testing.T) {
	for name, tt := range checksumFiles {
		if got, err := runc.Digest(tt.text); got != tt.want || (err == nil) != (tt.want != "") {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func FuzzDigest(f *testing.F) {
	for _, tt := range checksumFiles {
		f.Add(tt.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := runc.Digest(text); err == nil && (len(got) != 64 || !strings.Contains(strings.ToLower(text), got)) {
			t.Fatalf("%q is not a digest in %q", got, text)
		}
	})
}
