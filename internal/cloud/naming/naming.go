// Package naming fits derived names into a cloud's limits.
package naming

import (
	"crypto/sha256"
	"encoding/base32"
	"strings"
)

const digestLength = 8

// Digest returns eight lower-case letters and digits that stand for the parts.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return strings.ToLower(base32.HexEncoding.EncodeToString(sum[:]))[:digestLength]
}

// Fit returns name if it is within the limit, and otherwise its start with a digest of the whole.
func Fit(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	return Hashed(name, limit, name)
}

// Hashed returns as much of label as fits, a dash, and the digest of the parts. It is for names
// whose label has lost something, such as its dots, that told it from others.
func Hashed(label string, limit int, parts ...string) string {
	return strings.TrimRight(label[:min(len(label), limit-digestLength-1)], "-.") + "-" + Digest(parts...)
}
