// Package live shows changing lines in place on a terminal. In a log it prints each line once, when it is new.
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
}

// New returns a view that writes to w.
func New(w io.Writer) *View {
	v := &View{w: w}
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
	if v.drawn > 0 {
		fmt.Fprintf(v.w, "\x1b[%dA\r\x1b[J", v.drawn)
		v.drawn = 0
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
	v.shown = shown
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
	v.drawn = len(lines)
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
