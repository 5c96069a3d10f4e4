package volume

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/keelson/keelson/internal/cloud"
)

// content is what a device may hold and still be used.
type content int

const (
	ours content = iota + 1
	blank
	damaged // the member's file system, without its first superblock
)

// Where ext4 keeps its first spare superblock, and where a superblock has its UUID and its magic number.
const (
	blockSize          = 4096
	spareBlock         = 32768
	uuidOffset         = 0x68
	magicOffset, magic = 0x38, 0xEF53
)

// Where ext4 keeps its first superblock, and where that has the two halves of its count of blocks.
const (
	superblockOffset      = 1024
	blocksLow, blocksHigh = 0x4, 0x150
	// groupSize is the step in which a file system grows. ext4 may leave less than that unused.
	groupSize = spareBlock * blockSize
)

// probe tells what a device holds. Anything of someone else's, and any doubt, is an error.
// The file system of an inherited volume has a random UUID, so there any ext4 is the member's.
func (m *Mounter) probe(ctx context.Context, device string, id uuid, inherited bool) (content, error) {
	// blkid answers for a device that it cannot read as it does for a blank one, so read it first.
	spare, isExt4, err := readSpare(device)
	if err != nil {
		return 0, fmt.Errorf("probe: %w", err)
	}
	out, err := m.Host.Run(ctx, "blkid", "--probe", "--output", "export", device)
	switch {
	case exitCode(err) == 2 && len(out) == 0 && (spare == id || inherited && isExt4):
		return damaged, nil
	case exitCode(err) == 2 && len(out) == 0:
		return blank, nil
	case err != nil:
		return 0, fmt.Errorf("probe: %w", err)
	}
	tags := map[string]string{}
	for line := range strings.Lines(string(out)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		tags[name] = value
	}
	switch {
	case tags["PTTYPE"] != "":
		return 0, fmt.Errorf("it has a partition table (%s), so it is left alone", tags["PTTYPE"])
	case tags["TYPE"] != "ext4" || tags["UUID"] != id.String() && !inherited:
		return 0, fmt.Errorf("it has a file system that is not this member's (%s, UUID %s), so it is left alone", tags["TYPE"], tags["UUID"])
	}
	return ours, nil
}

// readSpare reads a device's start, and returns what stands where a spare superblock has its UUID.
// A new encrypted volume reads as noise, so zeros are no test of a blank one.
func readSpare(device string) (spare uuid, isExt4 bool, err error) {
	f, err := os.Open(device)
	if err != nil {
		return spare, false, err
	}
	defer f.Close()
	if _, err := f.ReadAt(make([]byte, 1<<20), 0); err != nil {
		return spare, false, err
	}
	super := make([]byte, uuidOffset+len(spare))
	_, err = f.ReadAt(super, spareBlock*blockSize)
	return uuid(super[uuidOffset:]), binary.LittleEndian.Uint16(super[magicOffset:]) == magic, err
}

// format makes few inodes and a small journal: etcd has a few large files, and mkfs then has little to write.
func (m *Mounter) format(ctx context.Context, device string, id uuid) error {
	_, err := m.Host.Run(ctx, "mkfs.ext4", "-q", "-U", id.String(), "-L", "keelson-etcd", "-b", strconv.Itoa(blockSize),
		"-m", "0", "-N", "8192", "-J", "size=16", "-E", "nodiscard", device)
	return err
}

// check replays the journal, and makes the repairs that are safe without an operator.
func (m *Mounter) check(ctx context.Context, device string) error {
	const repaired = 1
	if out, err := m.Host.Run(ctx, "e2fsck", "-p", device); err != nil && exitCode(err) != repaired {
		return fmt.Errorf("%w: %.500s", err, out)
	}
	return nil
}

// Grow extends a mounted volume's file system, if the cloud has enlarged the volume. Otherwise it only reads.
func (m *Mounter) Grow(ctx context.Context, v cloud.Volume) error {
	device, err := m.Disks.Device(v.ID)
	var spare int64
	if err == nil {
		spare, err = unused(device)
	}
	if err == nil && spare >= groupSize {
		_, err = m.Host.Run(ctx, "resize2fs", device)
	}
	if err != nil {
		return fmt.Errorf("grow the file system to the size of volume %s: %w", v.ID, err)
	}
	return nil
}

// unused returns how many bytes of a device lie beyond its file system.
func unused(device string) (int64, error) {
	f, err := os.Open(device)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	super := make([]byte, blocksHigh+4)
	if _, err := f.ReadAt(super, superblockOffset); err != nil {
		return 0, err
	}
	blocks := int64(binary.LittleEndian.Uint32(super[blocksHigh:]))<<32 | int64(binary.LittleEndian.Uint32(super[blocksLow:]))
	size, err := f.Seek(0, io.SeekEnd)
	return size - blocks*blockSize, err
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}
