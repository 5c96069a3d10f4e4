// Package memory has a store and a network that never leave the process, so that tests under testing/synctest can use them.
package memory

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/keelson/keelson/internal/stored/store"
)

// Store gives equal bodies equal versions, as S3 does. The zero value is empty.
type Store struct {
	mu      sync.Mutex
	objects map[string][]byte
}

func (s *Store) version(key string) store.Version {
	data, ok := s.objects[key]
	if !ok {
		return ""
	}
	return store.Version(fmt.Sprintf("%x", sha256.Sum256(data)))
}

// Get implements store.Store.
func (s *Store) Get(_ context.Context, key string) (io.ReadCloser, store.Version, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	data, ok := s.objects[key]
	if !ok {
		return nil, "", fmt.Errorf("read %s: %w", key, store.ErrNotFound)
	}
	return io.NopCloser(bytes.NewReader(data)), s.version(key), nil
}

// Put implements store.Store.
func (s *Store) Put(_ context.Context, key string, body io.Reader, cond store.Condition) (store.Version, error) {
	data, err := io.ReadAll(body)
	if err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if cond != (store.Condition{}) && cond != store.If(s.version(key)) {
		return "", fmt.Errorf("write %s: %w", key, store.ErrConflict)
	}
	if s.objects == nil {
		s.objects = map[string][]byte{}
	}
	s.objects[key] = data
	return s.version(key), nil
}

// List implements store.Store.
func (s *Store) List(_ context.Context, prefix string) (entries []store.Entry, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, store.Entry{Key: key, Size: int64(len(s.objects[key]))})
		}
	}
	return entries, nil
}

// Delete implements store.Store.
func (s *Store) Delete(_ context.Context, key string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.objects, key)
	return nil
}
