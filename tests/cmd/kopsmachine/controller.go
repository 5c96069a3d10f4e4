//go:build e2e && linux

package main

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/keelson/keelson/tests/testenv/kopstest"
)

// admitWorkers answers their nodeups as kops-controller does, and checks nothing. configs is the URL of the workers' configs, by group.
func admitWorkers(configs string) {
	const dir = "/etc/kubernetes/kops-controller/"
	ca := awaitAuthority(dir + "kubernetes-ca")
	awaitAuthority(dir + "kops-controller")
	compute, _ := connect()
	answer := func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Certs             map[string]string
			IncludeNodeConfig bool
		}
		if json.NewDecoder(r.Body).Decode(&request) != nil {
			return
		}
		// The stand-in's access keys hold the instance's ID.
		token, _ := base64.StdEncoding.DecodeString(strings.Fields(r.Header.Get("Authorization"))[1])
		id := "i-" + strings.ToLower(regexp.MustCompile(`Credential=ASIA(\w+)`).FindStringSubmatch(string(token))[1])
		var m kopstest.Machine
		for _, listed := range kopstest.Machines(r.Context(), compute) {
			if listed.ID == id {
				m = listed
			}
		}
		response := struct {
			Certs      map[string]string `json:"Certs"`
			NodeConfig map[string]string `json:"nodeConfig,omitempty"`
		}{Certs: map[string]string{}}
		for name, text := range request.Certs {
			block, _ := pem.Decode([]byte(text))
			subject := map[string]pkix.Name{
				"kubelet": {CommonName: "system:node:" + id, Organization: []string{"system:nodes"}}, "kubelet-server": {CommonName: id}, "kube-proxy": {CommonName: "system:kube-proxy"},
			}[name]
			response.Certs[name] = string(ca.issue(must(x509.ParsePKIXPublicKey(block.Bytes)), subject, id, m.Address))
		}
		if request.IncludeNodeConfig {
			response.NodeConfig = map[string]string{"nodeupConfig": fetch(r.Context(), configs+"/"+m.Group+"/nodeupconfig.yaml")}
		}
		must(0, json.NewEncoder(w).Encode(response))
	}
	server := &http.Server{Addr: ":3988", Handler: http.HandlerFunc(answer), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	log.Fatal(server.ListenAndServeTLS(dir+"kops-controller.crt", dir+"kops-controller.key"))
}

func fetch(ctx context.Context, url string) string {
	response := must(http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil))))
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}
