package etcd

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keelson/keelson/internal/release/versions"
	"github.com/keelson/keelson/internal/stored/state"
)

// managerStateFile is etcd-manager's record, at the top of a volume. Its data is in data/TOKEN beside it.
const managerStateFile = "state"

// managerState is what that record says.
type managerState struct {
	token, version string
	members        []string
	quarantined    bool
}

// protoFields calls visit with the number of each field of a message, and with its bytes or its integer.
func protoFields(message []byte, visit func(number protowire.Number, data []byte, integer uint64) error) error {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return protowire.ParseError(length)
		}
		_, _, tag := protowire.ConsumeTag(message)
		var data []byte
		var integer uint64
		switch kind {
		case protowire.BytesType:
			data, _ = protowire.ConsumeBytes(message[tag:])
		case protowire.VarintType:
			integer, _ = protowire.ConsumeVarint(message[tag:])
		default: // No field that is read has another.
		}
		if err := visit(number, data, integer); err != nil {
			return err
		}
		message = message[length:]
	}
	return nil
}

func parseManagerState(message []byte) (s managerState, err error) {
	const clusterField, versionField, quarantinedField, tokenField, nodeField, nameField = 2, 3, 4, 5, 7, 1
	node := func(number protowire.Number, data []byte, _ uint64) error {
		if number == nameField {
			s.members = append(s.members, string(data))
		}
		return nil
	}
	cluster := func(number protowire.Number, data []byte, _ uint64) error {
		switch number {
		case nodeField:
			return protoFields(data, node)
		case tokenField:
			s.token = string(data)
		}
		return nil
	}
	err = protoFields(message, func(number protowire.Number, data []byte, integer uint64) error {
		switch number {
		case clusterField:
			return protoFields(data, cluster)
		case versionField:
			s.version = string(data)
		case quarantinedField:
			s.quarantined = integer != 0
		}
		return nil
	})
	if err == nil && (s.token != filepath.Base(s.token) || !filepath.IsLocal(s.token) || s.token == ".") {
		err = fmt.Errorf("its cluster token is %.40q", s.token)
	}
	return s, err
}

// inherit gives a volume of etcd-manager's a record, whose directory links to the data where it lies. So etcd-manager can
// have the volume back as it left it. Once the layout is no longer shared, the data moves, and etcd-manager's files go.
func (p *pass) inherit(layout *state.EtcdLayout) error {
	path := filepath.Join(p.mount, managerStateFile)
	message, err := os.ReadFile(path)
	var disk record
	recordErr := load(filepath.Join(p.mount, recordFile), &disk)
	switch {
	case errors.Is(err, fs.ErrNotExist) && (!layout.Shared || recordErr == nil):
		return nil
	case err != nil:
		return fmt.Errorf("read etcd-manager's record: %w", err)
	case recordErr != nil && !errors.Is(recordErr, fs.ErrNotExist):
		return recordErr
	}
	theirs, err := parseManagerState(message)
	if err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	// A record with another token is from an adoption that was aborted, before etcd-manager restored a backup.
	name := fmt.Sprintf("g1-%.6x", sha256.Sum256([]byte(theirs.token)))
	link, data := dataDir(filepath.Join(p.mount, name)), filepath.Join(p.mount, "data", theirs.token)
	if layout.Shared || disk.Data != name {
		if err := p.canRun(theirs, layout); err != nil {
			return fmt.Errorf("%s: %w, so it is left alone", path, err)
		}
	}
	if disk.Data != name {
		if err := p.linkData(name, link, theirs.token); err != nil {
			return err
		}
	}
	if layout.Shared {
		return nil
	}
	// The exchange keeps every path of a running etcd valid.
	if info, err := os.Lstat(link); err != nil {
		return err
	} else if !info.IsDir() {
		if err := exchange(link, data); err != nil {
			return fmt.Errorf("move %s: %w", data, err)
		}
	}
	if err := errors.Join(p.host.Remove(data), os.RemoveAll(filepath.Join(p.mount, "pki"))); err != nil {
		return err
	}
	return p.host.Remove(path)
}

func (p *pass) canRun(theirs managerState, layout *state.EtcdLayout) error {
	configured := versionOf(programsOf(p.in.Config)).String()
	switch name := layout.Prefix + p.want.Name; {
	case !slices.Contains(theirs.members, name):
		return fmt.Errorf("its members are %q, without %s", theirs.members, name)
	case theirs.quarantined:
		return errors.New("etcd-manager has it in quarantine")
	case versions.Minor(theirs.version) != versions.Minor(configured):
		return fmt.Errorf("its data is of etcd %.20s, and this machine has %s", theirs.version, configured)
	}
	return nil
}

func (p *pass) linkData(name, link, token string) error {
	dir := filepath.Dir(link)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := os.Symlink(filepath.Join("..", "data", token), link); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if found, err := hasLog(dir); err != nil || !found {
		return errors.Join(fmt.Errorf("data/%s on volume %s has no log, so it is left alone", token, p.volume.ID), err)
	}
	return p.saveDisk(record{Version: format, Disk: rand.Text(), Generation: 1, Data: name, Started: true})
}
