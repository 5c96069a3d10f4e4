package kops

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/protocol/pki"
	"github.com/keelson/keelson/internal/stored/store"
	"github.com/keelson/keelson/internal/stored/store/dir"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newItem(id string) keysetItem {
	key, template := must(rsa.GenerateKey(rand.Reader, 2048)), &x509.Certificate{}
	return keysetItem{
		ID:              id,
		PublicMaterial:  pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))}),
		PrivateMaterial: pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}),
	}
}

func TestAKeysetKeepsWhatIsTrustedWithThePrimaryFirst(t *testing.T) {
	folder := must(dir.Open(t.Context(), t.TempDir()))
	read := func(name, primary string, items ...keysetItem) ([]pki.Pair, error) {
		var set keyset
		set.Spec.PrimaryID, set.Spec.Keys = primary, items
		must(store.Write(t.Context(), folder, "private/"+name+"/keyset.yaml", must(json.Marshal(set)), store.Condition{}))
		return readKeyset(t.Context(), folder, pki.Kubernetes)
	}
	nine, ten, distrusted := newItem("9"), newItem("10"), newItem("11")
	distrusted.DistrustTimestamp = new(time.Now())
	// Old releases of kOps had another name for the keyset, and no primary.
	for _, c := range []struct {
		name, primary string
		first         keysetItem
	}{{"ca", "", ten}, {pki.Kubernetes, "9", nine}} {
		pairs := must(read(c.name, c.primary, distrusted, nine, ten))
		if len(pairs) != 2 || pairs[0].Public != string(c.first.PublicMaterial) || pairs[0].Key == "" || pairs[1].Key != "" {
			t.Errorf("%s: of %d pairs the first is not %s, or is not alone to have a key", c.name, len(pairs), c.first.ID)
		}
	}
	nine.PrivateMaterial = ten.PrivateMaterial
	if _, err := read(pki.Kubernetes, "9", nine); err == nil || !strings.Contains(err.Error(), "not that of its certificate") {
		t.Errorf("with another's key: %v", err)
	}
}
