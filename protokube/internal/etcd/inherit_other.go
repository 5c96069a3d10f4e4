//go:build !linux

package etcd

import "errors"

func exchange(_, _ string) error { return errors.ErrUnsupported }
