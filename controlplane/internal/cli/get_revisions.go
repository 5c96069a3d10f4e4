package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson/keelson/controlplane/internal/update"
)

// shownChanges is how many of a revision's changes fit a table's row.
const shownChanges = 3

type revisionRow struct {
	Number    int       `json:"number"`
	Created   time.Time `json:"created"`
	Author    string    `json:"author"`
	Published bool      `json:"published"`
	// Launches lists the groups whose new machines get it.
	Launches []string `json:"launches,omitempty"`
	Changes  []string `json:"changes,omitempty"`
}

func newGetRevisions(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "revisions [CLUSTER]",
		Aliases: []string{"revision"},
		Short:   "Show who changed what, and when",
		Example: "  keelson get revisions --name demo.k8s.local",
		Args:    cobra.MaximumNArgs(1),
	}
	output := outputFlag(cmd, formatTable)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		c, err := a.open(ctx, args)
		if err != nil {
			return err
		}
		assignments, _, err := c.State.Assignments().GetOrZero(ctx)
		if err != nil {
			return err
		}
		numbers, err := update.Revisions(ctx, c)
		if err != nil {
			return err
		}
		rows := []revisionRow{}
		newest := assignments.Published
		for _, number := range slices.Backward(numbers) {
			if number > newest {
				continue // written by a run that ended before it published
			}
			r, err := c.Revision(ctx, number)
			if err != nil {
				return err
			}
			newest = r.Previous
			launches := slices.DeleteFunc(slices.Sorted(maps.Keys(assignments.Launch)), func(g string) bool { return assignments.Launch[g] != number })
			rows = append(rows, revisionRow{number, r.Created, r.Author, number == assignments.Published, launches, r.Changes})
		}
		slices.Reverse(rows)
		return show(a.Stdout, *output, rows, func(w io.Writer) { revisionTable(w, rows) })
	}
	return cmd
}

func revisionTable(w io.Writer, rows []revisionRow) {
	row(w, "REVISION", "CREATED", "AUTHOR", "CHANGES")
	for _, r := range rows {
		number, changes := strconv.Itoa(r.Number), strings.Join(r.Changes[:min(shownChanges, len(r.Changes))], "; ")
		if r.Published {
			number += " (current)"
		}
		if more := len(r.Changes) - shownChanges; more > 0 {
			changes += fmt.Sprintf("; and %d more", more)
		}
		row(w, number, r.Created.Format(time.RFC3339), r.Author, changes)
	}
}
