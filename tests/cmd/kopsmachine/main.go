//go:build e2e && linux

// Command kopsmachine stands in for what a kOps control-plane machine runs from images that are out of reach.
// Its name says what it is.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

func main() {
	switch name := filepath.Base(os.Args[0]); name {
	case "go-runner": // It runs what follows its own flags.
		command := os.Args[1+slices.IndexFunc(os.Args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") }):]
		log.Fatal(syscall.Exec(command[0], command, os.Environ())) //nolint:gosec // That is its job.
	case "healthcheck":
		healthcheck()
	case "etcd-manager":
		manageEtcd(os.Args[1])
	case "kops-controller":
		admitWorkers(os.Args[1])
	default:
		log.Fatalf("there is no stand-in for %s", name)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// healthcheck lets the kubelet probe an API server that admits no anonymous call.
func healthcheck() {
	config := &tls.Config{Certificates: []tls.Certificate{must(tls.LoadX509KeyPair("/secrets/client.crt", "/secrets/client.key"))}, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(must(os.ReadFile("/secrets/ca.crt")))
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: "127.0.0.1"})
	proxy.Transport = &http.Transport{TLSClientConfig: config}
	mux := http.NewServeMux()
	mux.Handle("/", proxy)
	mux.HandleFunc("/.kube-apiserver-healthcheck/", func(http.ResponseWriter, *http.Request) {})
	log.Fatal((&http.Server{Addr: "127.0.0.1:3990", Handler: mux, ReadHeaderTimeout: time.Minute}).ListenAndServe())
}
