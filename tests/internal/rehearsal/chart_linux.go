package rehearsal

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
)

// Chart is a pinned chart to stand in for. Its one object is a ConfigMap, named for the release,
// whose key "values" holds the values that it was given, as JSON.
type Chart struct{ Name, Version string }

const showValues = `{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }}}, data: {values: {{ toJson .Values | quote }}}}`

type repository []Chart

// ServeHTTP ignores errors, since only a client that has gone can cause one.
func (charts repository) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.URL.Path == "index.yaml" {
		fmt.Fprintln(w, "entries:")
		for _, c := range charts {
			fmt.Fprintf(w, "  %s: [{version: %q, urls: [%[1]s.tgz]}]\n", c.Name, c.Version)
		}
		return
	}
	for _, c := range charts {
		if req.URL.Path != c.Name+".tgz" {
			continue
		}
		zipped := gzip.NewWriter(w)
		files := tar.NewWriter(zipped)
		for _, file := range [][2]string{
			{"Chart.yaml", fmt.Sprintf("{apiVersion: v2, name: %s, version: %q}", c.Name, c.Version)}, {"templates/values.yaml", showValues},
		} {
			_ = files.WriteHeader(&tar.Header{Name: c.Name + "/" + file[0], Mode: 0o644, Size: int64(len(file[1]))})
			_, _ = io.WriteString(files, file[1])
		}
		_, _ = files.Close(), zipped.Close()
		return
	}
	http.NotFound(w, req)
}
