package offsite_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/keelson/keelson/internal/stored/offsite"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/tests/testenv/offsitetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyAWholeCopyIsRead(t *testing.T) {
	r := offsitetest.New(t)
	backup := r.BackUp(0, false)
	backup.DatabaseSize = 0 // as the first release left it
	written, err := r.Copy(backup)
	must(t, err)
	must(t, offsite.Read(t.Context(), r.Second, written, []age.Identity{r.Identity}, func(c *offsite.Contents, snapshot io.Reader) error {
		got, err := io.ReadAll(snapshot)
		if !bytes.Equal(got, r.Snapshot) || c.Documents != r.Published.Documents || len(c.Secrets.Values) != 1 {
			t.Errorf("got %d bytes with %q", len(got), c.Documents)
		}
		return err
	}))

	whole, _, err := store.Read(t.Context(), r.Second, written.Key())
	must(t, err)
	stranger, err := age.GenerateHybridIdentity()
	must(t, err)
	flipped, later := bytes.Clone(whole), written
	flipped[len(flipped)-100] ^= 1
	later.ID.Time = later.ID.Time.Add(time.Hour)
	for name, c := range map[string]struct {
		at       offsite.Copy
		data     []byte
		identity age.Identity
		want     string
	}{
		"another key": {written, whole, stranger, "not encrypted to any of these"},
		"cut short":   {written, whole[:len(whole)-1], r.Identity, "failed to decrypt"},
		"altered":     {written, flipped, r.Identity, "failed to decrypt"},
		"renamed":     {later, whole, r.Identity, "it was renamed"},
	} {
		_, err := store.Write(t.Context(), r.Second, c.at.Key(), c.data, store.Condition{})
		must(t, err)
		err = offsite.Read(t.Context(), r.Second, c.at, []age.Identity{c.identity}, func(*offsite.Contents, io.Reader) error { return nil })
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestADamagedBackupLeavesNoCopy(t *testing.T) {
	for name, damage := range map[string]func(*state.Backup){
		"digest": func(b *state.Backup) { b.SHA256 = strings.Repeat("0", 64) },
		"size":   func(b *state.Backup) { b.DatabaseSize++ },
	} {
		r := offsitetest.New(t)
		backup := r.BackUp(0, false)
		damage(backup)
		if _, err := r.Copy(backup); !errors.Is(err, state.ErrDamagedBackup) || len(r.Copies()) > 0 {
			t.Errorf("%s: got %v, and the copies %v", name, err, r.Copies())
		}
	}
}

func TestTarOpensACopy(t *testing.T) {
	for _, size := range []int{0, 479, 480, 481, 200_000} { // With its digest, 480 fills a block.
		r := offsitetest.New(t)
		sum := sha256.Sum256(r.Snapshot[:size])
		r.Snapshot = append(r.Snapshot[:size], sum[:]...)
		written, err := r.Copy(r.BackUp(0, false))
		must(t, err)
		sealed, _, err := store.Read(t.Context(), r.Second, written.Key())
		must(t, err)
		tar := exec.CommandContext(t.Context(), "tar", "-xzf", "-")
		tar.Dir = t.TempDir()
		tar.Stdin, err = age.Decrypt(bytes.NewReader(sealed), r.Identity)
		must(t, err)
		if said, err := tar.CombinedOutput(); err != nil || len(said) > 0 {
			t.Fatalf("%d bytes: tar: %v: %s", size, err, said)
		}
		got, err := os.ReadFile(filepath.Join(tar.Dir, "snapshot.db"))
		if err != nil || !bytes.Equal(got, r.Snapshot) {
			t.Errorf("%d bytes: the snapshot differs: %v", size, err)
		}
	}
}

func TestNoCopyIsChosenAmongNamesakes(t *testing.T) {
	id := func(hour int) state.BackupID {
		return state.BackupID{Time: time.Date(2026, 1, 2, hour, 0, 0, 0, time.UTC), Generation: 1}
	}
	copies := []offsite.Copy{{UID: "a", ID: id(1)}, {UID: "a", ID: id(2)}, {UID: "b", ID: id(3)}}
	if got, err := offsite.Choose(copies[:2], nil); err != nil || got != copies[1] {
		t.Errorf("of one cluster: got %v, %v", got, err)
	}
	if _, err := offsite.Choose(copies, nil); err == nil || !strings.Contains(err.Error(), id(2).String()+" (UID a)") {
		t.Errorf("of two: got %v", err)
	}
	if got, err := offsite.Choose(copies, new(id(1))); err != nil || got != copies[0] {
		t.Errorf("by name: got %v, %v", got, err)
	}
}

func TestAPrivateKeyIsNoRecipientAndIsNotQuoted(t *testing.T) {
	identity, err := age.GenerateHybridIdentity()
	must(t, err)
	if _, err := offsite.ParseRecipients(identity.String()); err == nil || strings.Contains(err.Error(), "AGE-SECRET") {
		t.Errorf("got %v", err)
	}
}
