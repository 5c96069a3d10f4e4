package state

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/versioned"
)

// WriteReport streams a protokube's report to the store. That of a large cluster has tens of megabytes.
func (c Cluster) WriteReport(ctx context.Context, k report.Protokube) error {
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(k.Encode(w)) }()
	_, err := c.Store.Put(ctx, c.Report(k.Machine).Key, r, store.Condition{})
	return err
}

// Reports returns each protokube's last report, and a Fault for each that cannot be read.
func (c Cluster) Reports(ctx context.Context) (protokubes []report.Protokube, faults []*Fault, err error) {
	entries, err := c.Store.List(ctx, ReportsPrefix)
	if err != nil {
		return nil, nil, err
	}
	for _, e := range entries {
		if strings.HasPrefix(e.Key, HandoverPrefix) || strings.HasPrefix(e.Key, RepairsPrefix) {
			continue
		}
		protokube, _, err := Object[report.Protokube]{c.Store, e.Key}.Get(ctx)
		switch fault, damaged := errors.AsType[*Fault](err); {
		case damaged:
			fault.Minor = true
			faults = append(faults, fault)
		case errors.Is(err, versioned.ErrNewer):
			faults = append(faults, &Fault{Key: e.Key, Damage: Unreadable, Detail: versioned.ErrNewer.Error(), Minor: true})
		case err == nil:
			protokubes = append(protokubes, *protokube)
		case !errors.Is(err, store.ErrNotFound):
			return nil, nil, err
		}
	}
	return protokubes, faults, nil
}
