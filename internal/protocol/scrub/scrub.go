// Package scrub hides secrets. In text it hides those that it was given, in plain or encoded, and whatever looks like one;
// in objects and plans, the fields that may hold one.
package scrub

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// Mark stands where a secret was.
const Mark = "REDACTED"

const (
	// A password is hidden from minPassword bytes, and a line or value of a secret file from minPart.
	// Shorter ones would hide ordinary words.
	minPassword = 4
	minPart     = 8
	// minBlob is a little under the width at which PEM and base64(1) wrap.
	minBlob = 60
)

// shape is text that is taken for a secret. Its first group stays.
type shape struct {
	hints   []string // in lower case; a line without any is not searched
	pattern *regexp.Regexp
}

const (
	// secretWord ends a name whose value is a secret, in a plan as in a log.
	secretWord = `password|passwd|secret|token|(?:api|access|private|secret|fastopen)[_-]?key`
	// secretName adds the words that also end the names of plain settings, such as anonymousAuth, which a plan must show.
	secretName = `(?:` + secretWord + `|credentials?|signature|auth)`
)

var shapes = []shape{
	{[]string{"@"}, regexp.MustCompile(`(://)[^/\s"@]+@`)},
	{[]string{"eyj"}, regexp.MustCompile(`()eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`)},
	{[]string{"bearer ", "basic "}, regexp.MustCompile(`(\b(?:Bearer|Basic) )[\w+/=.~-]{8,}`)},
	{[]string{"passw", "secret", "token", "credential", "signature", "auth", "key"},
		regexp.MustCompile(`(?i)(` + secretName + `(?:\\?["']?\s*=\s*\\?["']?|\\?"\s*:\s*\\?"|: +\\?["']))[^\s"'\\&,]{4,}`)},
	{[]string{"passw", "secret", "token", "key"}, regexp.MustCompile(`(?i)((?:` + secretWord + `): +)[^\s"'\\]{8,}$`)},
	{[]string{"private key"}, regexp.MustCompile(`(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?:[\w+/= ]|\\+n)+`)},
}

// Secrets collects what is to be hidden. The zero value is ready, and it is safe for concurrent use.
type Secrets struct {
	mu      sync.Mutex
	needles map[string]bool
}

// Scrubber hides secrets.
type Scrubber struct{ replacer *strings.Replacer }

// Password adds a value that is secret as a whole.
func (s *Secrets) Password(value string) {
	if value = strings.TrimSpace(value); len(value) < minPassword {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.needles == nil {
		s.needles = map[string]bool{}
	}
	quoted, _ := json.Marshal(value) // A string always encodes.
	for _, form := range []string{value, string(quoted[1 : len(quoted)-1]), url.QueryEscape(value)} {
		s.needles[form] = true
	}
	// Inside longer data a value has three encodings, by its offset. The characters at each end depend on its neighbours.
	for offset, skip := range []int{0, 2, 3} {
		padded := append(make([]byte, offset), value...)
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			if encoded := encoding.EncodeToString(padded)[skip : len(padded)*8/6]; len(encoded) >= minPart {
				s.needles[encoded] = true
			}
		}
	}
}

var (
	fileValue = regexp.MustCompile(`[:=]\s*["']?([^\s"',]+)`)
	// framing says what kind of file it is, in words that other files have too.
	framing = regexp.MustCompile(`^-----|^(apiVersion: )?[a-z.]+\.k8s\.io/v\d\w*$`)
)

// File adds content of which any line, or any value in a line, may be the secret.
func (s *Secrets) File(content []byte) {
	part := func(text string) {
		if text = strings.TrimSpace(text); len(text) >= minPart && !framing.MatchString(text) {
			s.Password(text)
		}
	}
	for line := range strings.Lines(string(content)) {
		part(line)
		for _, match := range fileValue.FindAllStringSubmatch(line, -1) {
			part(match[1])
			// A Docker config holds "user:password" in base64, and an encryption config its keys.
			if decoded, err := base64.StdEncoding.DecodeString(match[1]); err == nil {
				part(string(decoded))
				_, password, _ := strings.Cut(string(decoded), ":")
				part(password)
			}
		}
	}
}

// Text returns text without secrets. It is safe for concurrent use.
func (r *Scrubber) Text(text string) string {
	var out strings.Builder
	for whole := range strings.Lines(r.replacer.Replace(text)) {
		// A shape may have to end its line, and consoles and terminals end theirs with one carriage return or more.
		line := strings.TrimRight(whole, " \t\r\n")
		lower, ending := strings.ToLower(line), whole[len(line):]
		for _, s := range shapes {
			if slices.ContainsFunc(s.hints, func(hint string) bool { return strings.Contains(lower, hint) }) {
				line = s.pattern.ReplaceAllStringFunc(line, func(match string) string {
					if value := strings.TrimPrefix(match, s.pattern.ReplaceAllString(match, "${1}")); value == "true" || value == "false" {
						return match
					}
					hidden := s.pattern.ReplaceAllString(match, "${1}"+Mark)
					if strings.HasSuffix(match, "@") {
						hidden += "@"
					}
					return hidden
				})
			}
		}
		out.WriteString(hideBlobs(line))
		out.WriteString(ending)
	}
	return out.String()
}

// Scrubber returns a scrubber of the secrets so far. It spares the public words, which a secret file may hold too.
func (s *Secrets) Scrubber(public ...string) *Scrubber {
	s.mu.Lock()
	defer s.mu.Unlock()
	needles := maps.Clone(s.needles)
	for _, word := range public {
		delete(needles, word)
	}
	var pairs []string
	// Longest first, so that none is hidden only in part.
	for _, needle := range slices.SortedFunc(maps.Keys(needles), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		pairs = append(pairs, needle, Mark)
	}
	return &Scrubber{strings.NewReplacer(pairs...)}
}

// hideBlobs hides each long run of base64, which may be any line of a key. Digests in hex and paths stay.
func hideBlobs(line string) string {
	outside := func(c rune) bool {
		return c > unicode.MaxASCII || !unicode.IsLetter(c) && !unicode.IsDigit(c) && c != '+' && c != '/'
	}
	for run := range strings.FieldsFuncSeq(line, outside) {
		if len(run) < minBlob {
			continue
		}
		capitals := 0
		for _, c := range run {
			if unicode.IsUpper(c) {
				capitals++
			}
		}
		if capitals*6 < len(run) {
			continue
		}
		// The start of the run may be the end of an escape, without which JSON would break.
		if strings.Contains(line, `\`+run) {
			run = run[len(escape.FindString(run)):]
		}
		line = strings.Replace(line, run, Mark, 1)
	}
	return line
}

var escape = regexp.MustCompile(`^(u[0-9a-f]{4}|[nrt/])`)
