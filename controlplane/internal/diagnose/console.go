package diagnose

import (
	"regexp"
	"strings"

	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/report"
)

// Console is how a machine's console output ends.
type Console struct {
	// Said is the last state that user-data or nodeup wrote, and Cause is set if that is a problem.
	Said  string
	Cause report.Cause
	// Last is the last line of any kind.
	Last string
	// Err is why the console could not be read.
	Err error
}

// The line may follow a login prompt or a logger's own prefix.
var consoleLine = regexp.MustCompile(regexp.QuoteMeta(nodeconfig.ConsolePrefix) + `(?:ok|problem ([A-Za-z]{1,40})): (.+)`)

// parseConsole reads a machine's console output.
func parseConsole(output []byte) Console {
	var c Console
	for line := range strings.Lines(string(output)) {
		if line = strings.TrimSpace(line); line != "" {
			c.Last = line
		}
		if match := consoleLine.FindStringSubmatch(line); match != nil {
			c.Cause, c.Said = report.Cause(match[1]), match[2]
		}
	}
	c.Said, c.Last = clean(c.Said), clean(c.Last)
	return c
}

// problem returns the problem that the console ends on.
func (c Console) problem() report.Problem {
	return report.Problem{Cause: c.Cause, Message: c.Said, Waiting: strings.HasPrefix(c.Said, "waiting for ")}
}
