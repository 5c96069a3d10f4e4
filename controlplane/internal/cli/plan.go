package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/keelson/keelson/controlplane/internal/document"
	"github.com/keelson/keelson/internal/engine"
)

// maxShownValue is how much of a value a plan's table shows. Its JSON has all of it.
const maxShownValue = 100

// printPlan lists an update's changes. Those that were made have been shown as they happened.
func printPlan(w io.Writer, result updateResult, applied bool) {
	if len(result.Fields) > 0 {
		fmt.Fprintf(w, "Revision %d changes:\n", result.Revision)
		printFields(w, "  ", result.Fields)
	}
	switch {
	case result.Empty():
		fmt.Fprintf(w, "No changes: %s is at revision %d.\n", result.Cluster, result.Revision)
	case applied:
		fmt.Fprintf(w, "%s is at revision %d.\n", result.Cluster, result.Revision)
	default:
		fmt.Fprintln(w, "Resources:")
		for _, r := range result.Resources {
			fmt.Fprintf(w, "  %s %s\n", r.Action, r.ID)
			printFields(w, "      ", r.Diff)
		}
	}
	if len(result.Retiring) > 0 {
		fmt.Fprintf(w, "A rolling update will drain and remove: %s.\n", strings.Join(result.Retiring, ", "))
	}
	printUnsupported(w, result.Unsupported)
}

func printFields(w io.Writer, indent string, fields []engine.Field) {
	for _, f := range fields {
		switch {
		case f.From == "":
			fmt.Fprintf(w, "%s+ %s: %s\n", indent, f.Path, shownValue(f.To))
		case f.To == "":
			fmt.Fprintf(w, "%s- %s: %s\n", indent, f.Path, shownValue(f.From))
		default:
			fmt.Fprintf(w, "%s~ %s: %s -> %s\n", indent, f.Path, shownValue(f.From), shownValue(f.To))
		}
	}
}

// shownValue keeps a value on one short line.
func shownValue(value string) string {
	if runes := []rune(value); len(runes) > maxShownValue {
		value = string(runes[:maxShownValue]) + "..."
	}
	if strings.ContainsFunc(value, unicode.IsControl) {
		return strconv.Quote(value)
	}
	return cmp.Or(value, `""`)
}

func printUnsupported(w io.Writer, problems []document.Problem) {
	if len(problems) > 0 {
		fmt.Fprintln(w, "Unsupported, and not acted on:")
	}
	for _, p := range problems {
		fmt.Fprintf(w, "  %s\n", p)
	}
}
