package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/wait"
)

// ask calls the first machine that answers, as an API server would with the present keys.
func (r *rig) ask(f func(context.Context, *client) error) error {
	keys := r.keys()
	leaf := must(must(keys.Primary(pki.EtcdClients).Authority()).Credential(pki.Leaf{CommonName: "test", Client: true, Lifetime: time.Hour}, time.Now()))
	config := &tls.Config{Certificates: []tls.Certificate{*leaf}, RootCAs: keys.Pool(pki.EtcdClients), MinVersion: tls.VersionTLS13}
	err := errors.New("no machine holds a volume")
	for _, v := range r.listVolumes() {
		if v.HolderAddress == "" {
			continue
		}
		c := must(connect("passthrough:///"+clientEndpoint("main", v.HolderAddress), grpc.WithTransportCredentials(credentials.NewTLS(config))))
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		err = f(ctx, c)
		cancel()
		if c.conn.Close(); err == nil {
			break
		}
	}
	return err
}

func (r *rig) put(key string, value []byte) error {
	return r.ask(func(ctx context.Context, c *client) error {
		_, err := c.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: value})
		return err
	})
}

// list returns the keys that start with "key", and the revision.
func (r *rig) list() (keys []string, revision int64) {
	r.t.Helper()
	r.eventually("a read", func() error {
		return r.ask(func(ctx context.Context, c *client) error {
			found, err := c.Range(ctx, &pb.RangeRequest{Key: []byte("key"), RangeEnd: []byte("kez"), KeysOnly: true})
			for _, kv := range found.GetKvs() {
				keys = append(keys, string(kv.Key))
			}
			revision = found.GetHeader().GetRevision()
			return err
		})
	})
	return keys, revision
}

// writeThroughout writes numbered keys until the test ends. The function that it returns waits for
// one more write to be acknowledged, and then fails the test unless all that were are there.
func (r *rig) writeThroughout() (verify func()) {
	var mu sync.Mutex
	var acknowledged []string
	var wg sync.WaitGroup
	r.t.Cleanup(wg.Wait)
	wg.Go(func() {
		for n := 0; wait.Sleep(r.t.Context(), 100*time.Millisecond); n++ {
			if key := fmt.Sprintf("key%06d", n); r.put(key, nil) == nil {
				mu.Lock()
				acknowledged = append(acknowledged, key)
				mu.Unlock()
			}
		}
	})
	sofar := func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(acknowledged)
	}
	return func() {
		r.t.Helper()
		before := len(sofar())
		r.eventually("a write", func() error {
			if len(sofar()) == before {
				return errors.New("none is acknowledged")
			}
			return nil
		})
		want := sofar()
		have, _ := r.list()
		for _, key := range want {
			if _, found := slices.BinarySearch(have, key); !found {
				r.t.Fatalf("%s was acknowledged, and is lost", key)
			}
		}
	}
}
