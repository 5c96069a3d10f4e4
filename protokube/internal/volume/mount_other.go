//go:build !linux

package volume

import "errors"

func deviceNumber(string) (uint64, error)    { return 0, errors.ErrUnsupported }
func mountedAt(string) (uint64, bool, error) { return 0, false, errors.ErrUnsupported }
func mountExt4(string, string) error         { return errors.ErrUnsupported }
func unmount(string) error                   { return errors.ErrUnsupported }
