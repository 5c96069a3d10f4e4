package apply

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/keelson/keelson/channels/internal/source"
)

// ensureCA creates the CA that needsPKI asks for. It is in no inventory, and is never replaced
// or removed, because it cannot be made again.
func (j *job) ensureCA(ctx context.Context) error {
	if !j.addon.NeedsPKI {
		return nil
	}
	name, api := source.CASecret(j.addon.Name), j.client.Core.Secrets(metav1.NamespaceSystem)
	_, err := api.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: corev1.SecretTypeTLS}
		if !j.Preview {
			if secret.Data, err = newCA(j.addon.Name); err != nil {
				return fmt.Errorf("make a CA: %w", err)
			}
			if _, err := api.Create(ctx, secret, metav1.CreateOptions{}); err != nil {
				return fmt.Errorf("create Secret kube-system/%s: %w", name, err)
			}
		}
		j.note(Change{Action: Create, Object: "Secret kube-system/" + name})
	} else if err != nil {
		return fmt.Errorf("read Secret kube-system/%s: %w", name, err)
	}
	return nil
}

func newCA(name string) (map[string][]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: name}, key)
	if err != nil {
		return nil, err
	}
	certPEM, err := cert.EncodeCertificates(ca)
	if err != nil {
		return nil, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return map[string][]byte{corev1.TLSCertKey: certPEM, corev1.TLSPrivateKeyKey: keyPEM}, err
}
