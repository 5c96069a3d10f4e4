//go:build e2e && linux

package main

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// authority is one of kOps' CAs, as its nodeup puts it on the machine.
type authority tls.Certificate

// awaitAuthority reads PATH.crt and PATH.key, once they are there.
func awaitAuthority(path string) authority {
	for ; ; time.Sleep(time.Second) {
		if pair, err := tls.LoadX509KeyPair(path+".crt", path+".key"); err == nil {
			return authority(pair)
		}
	}
}

func (a authority) issue(key crypto.PublicKey, subject pkix.Name, names ...string) []byte {
	leaf := &x509.Certificate{
		Subject: subject, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, name)
		}
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, leaf, a.Leaf, key, a.PrivateKey))})
}

// write puts a new RSA key, its certificate and the CA's in a directory. The first name is also the common one.
func (a authority) write(dir, file string, names ...string) {
	key := must(rsa.GenerateKey(rand.Reader, 2048))
	must(0, os.MkdirAll(dir, 0o755))
	for name, data := range map[string][]byte{
		"ca.crt":      pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Leaf.Raw}),
		file + ".crt": a.issue(key.Public(), pkix.Name{CommonName: names[0]}, names...),
		file + ".key": pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}),
	} {
		must(0, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
}
