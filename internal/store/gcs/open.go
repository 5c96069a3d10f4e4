// Package gcs keeps a store in a Google Cloud Storage bucket.
package gcs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"

	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	"google.golang.org/api/storage/v1"
	htransport "google.golang.org/api/transport/http"

	"github.com/keelson/keelson/internal/store"
	"github.com/keelson/keelson/internal/store/internal/remote"
)

// Location is what a gs:// URL says: gs://BUCKET/PREFIX?kmsKeyName=
type Location struct {
	Bucket string
	// Prefix has no slash at either end, and may be empty.
	Prefix string
	// KMSKey encrypts what is written. Without it, the bucket's default encryption applies.
	KMSKey string
}

// Parse reads a gs:// URL.
func Parse(url string) (Location, error) {
	l, err := remote.Parse(url, "kmsKeyName")
	return Location{l.Bucket, l.Prefix, l.Query.Get("kmsKeyName")}, err
}

// bucket is a whole bucket.
type bucket struct {
	Location
	objects *storage.ObjectsService
	seen    atomic.Bool // the bucket is known to exist
}

// Open returns the store at a gs:// URL, without calling the service. It uses the application default credentials,
// or none if STORAGE_EMULATOR_HOST names a server that stands in for Google's.
func Open(ctx context.Context, url string) (store.Store, error) {
	location, err := Parse(url)
	if err != nil {
		return nil, err
	}
	// Tokens are refreshed under this context, long after Open returns.
	service, err := connect(context.WithoutCancel(ctx))
	if err != nil {
		return nil, fmt.Errorf("open gs://%s: %w", location.Bucket, err)
	}
	return remote.Location{Prefix: location.Prefix}.Within(&bucket{Location: location, objects: service.Objects}), nil
}

func connect(ctx context.Context) (*storage.Service, error) {
	base := &http.Transport{Proxy: http.ProxyFromEnvironment}
	remote.WatchIdle(base)
	if host := os.Getenv("STORAGE_EMULATOR_HOST"); host != "" {
		if !strings.Contains(host, "://") {
			host = "http://" + host
		}
		return storage.NewService(ctx, option.WithHTTPClient(&http.Client{Transport: base}), option.WithEndpoint(strings.TrimSuffix(host, "/")+"/storage/v1/"))
	}
	transport, err := htransport.NewTransport(ctx, base, option.WithScopes(storage.DevstorageReadWriteScope))
	if err != nil {
		return nil, err
	}
	return storage.NewService(ctx, option.WithHTTPClient(&http.Client{Transport: transport}))
}

func status(err error) int {
	if answer := (*googleapi.Error)(nil); errors.As(err, &answer) {
		return answer.Code
	}
	return 0
}

func retry(ctx context.Context, call func() error) error {
	return remote.Status(status).Retry(ctx, call)
}
