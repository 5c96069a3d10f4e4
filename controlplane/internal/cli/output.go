package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// format is the value of -o.
type format string

const (
	formatTable format = "table"
	formatYAML  format = "yaml"
	formatJSON  format = "json"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	switch format(value) {
	case formatTable, formatYAML, formatJSON:
		*f = format(value)
		return nil
	}
	return errors.New("use table, yaml or json")
}

// outputFlag adds -o to a command.
func outputFlag(cmd *cobra.Command, byDefault format) *format {
	cmd.Flags().VarP(&byDefault, "output", "o", "table, yaml or json")
	return &byDefault
}

// show writes a result as YAML or JSON, or calls table, which writes rows with tabs between the cells.
// A result that has no table is shown as YAML.
func show[T any](w io.Writer, f format, result T, table func(w io.Writer)) error {
	switch {
	case f == formatJSON:
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	case f == formatYAML || table == nil:
		data, err := yaml.Marshal(result)
		if err == nil {
			_, err = w.Write(data)
		}
		return err
	}
	aligned := tabwriter.NewWriter(w, 0, 8, 2, ' ', 0)
	table(aligned)
	return aligned.Flush()
}

// row writes one row of a table. A cell stays on its line and in its column, whatever it holds.
func row(w io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = strings.Join(strings.Fields(cell), " ")
	}
	fmt.Fprintln(w, strings.Join(cells, "\t"))
}
