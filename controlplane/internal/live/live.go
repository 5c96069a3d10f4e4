// Package live shows changing lines in place on a terminal. In a log it prints each line once, when it is new.
// It also speaks for a command that has been silent for too long.
package live

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// View is not safe for concurrent use.
type View struct {
	w io.Writer
	// size is nil unless w is a terminal.
	size  func() (width, height int, err error)
	drawn int
	shown map[string]bool
	// watchdog is that of w, if it has one. leave takes back what the view last told it.
	watchdog *Watchdog
	leave    func()
}

// New returns a view that writes to w.
func New(w io.Writer) *View {
	v := &View{w: w}
	if watched, ok := w.(output); ok {
		w, v.watchdog = watched.Writer, watched.watchdog
	}
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		v.size = func() (int, int, error) { return term.GetSize(int(f.Fd())) }
	}
	return v
}

// NewLog returns a view that never redraws.
func NewLog(w io.Writer) *View { return &View{w: w} }

// Terminal reports whether lines are redrawn.
func (v *View) Terminal() bool { return v.size != nil }

// Print writes a line that stays.
func (v *View) Print(line string) {
	v.Clear()
	fmt.Fprintln(v.w, plain(line))
}

// Clear takes the changing lines off a terminal.
func (v *View) Clear() {
	defer v.tell(nil)
	if v.drawn > 0 {
		fmt.Fprintf(v.w, "\x1b[%dA\r\x1b[J", v.drawn)
		v.drawn = 0
		v.watchdog.setMidLine(false)
	}
}

// Show replaces the changing lines.
func (v *View) Show(lines []string) {
	if v.size != nil {
		if width, height, err := v.size(); err == nil && width > 1 && height > 2 {
			v.draw(lines, width, height)
			return
		}
	}
	shown := make(map[string]bool, len(lines))
	for _, line := range lines {
		// A row of a table is not new for having moved with its columns.
		words := strings.Join(strings.Fields(line), " ")
		if shown[words] = true; !v.shown[words] {
			fmt.Fprintln(v.w, plain(line))
		}
	}
	if v.shown = shown; len(lines) > 0 {
		v.Await(lines[len(lines)-1])
	}
}

// Await names what the command waits for, until the view next changes.
func (v *View) Await(what string) { v.tell(v.watchdog.await(what)) }

func (v *View) tell(leave func()) {
	if v.leave != nil {
		v.leave()
	}
	v.leave = leave
}

// draw keeps within the screen, because a line that wraps or scrolls away cannot be redrawn.
func (v *View) draw(lines []string, width, height int) {
	if len(lines) >= height {
		lines = append(lines[:height-2:height-2], fmt.Sprintf("and %d more", len(lines)-height+2))
	}
	var b strings.Builder
	for _, line := range lines {
		runes := []rune(plain(line))
		b.WriteString(string(runes[:min(len(runes), width-1)]) + "\n")
	}
	v.Clear()
	fmt.Fprint(v.w, b.String())
	if v.drawn = len(lines); v.drawn > 0 {
		v.tell(v.watchdog.hold()) // Another's line would be erased in place of one of these.
	}
}

// plain keeps a machine's text from steering the terminal.
func plain(line string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, line)
}
