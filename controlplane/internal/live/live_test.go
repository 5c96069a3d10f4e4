package live

import (
	"strings"
	"testing"
)

func TestALogGetsOnlyWhatIsNew(t *testing.T) {
	var out strings.Builder
	view := New(&out)
	view.Show([]string{"a Ready", "b Ready"})
	view.Show([]string{"a   Ready", "b   \x1b[2JDown"})
	view.Show([]string{"a Ready", "b Ready"})
	if want := "a Ready\nb Ready\nb    [2JDown\nb Ready\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestATerminalIsRedrawnWithinItsScreen(t *testing.T) {
	var out strings.Builder
	view := &View{w: &out, size: func() (int, int, error) { return 12, 4, nil }}
	view.Show([]string{"a line that is too long", "b", "c", "d", "e"})
	view.Print("stays")
	view.Show([]string{"f"})
	if want := "a line that\nb\nand 3 more\n\x1b[3A\r\x1b[Jstays\nf\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
