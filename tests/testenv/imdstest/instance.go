// Package imdstest stands in for what moto lacks on a machine's side: the instance metadata service,
// the checking of signatures, and STS.
package imdstest

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/iplist"
)

// Instance is one instance's metadata service. It speaks only version 2.
type Instance struct {
	Machine cloud.Machine
	// Role is the name of the instance's role, if it has one.
	Role        string
	Credentials aws.Credentials

	tokens, items sync.Map
}

// Set puts an item under meta-data, such as spot/instance-action. An empty one is not found.
func (i *Instance) Set(path, content string) { i.items.Store(path, content) }

func (i *Instance) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const ttl = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	if r.Method == http.MethodPut && r.URL.Path == "/latest/api/token" && r.Header.Get(ttl) != "" {
		token := rand.Text() + "=="
		i.tokens.Store(token, true)
		w.Header().Set(ttl, r.Header.Get(ttl))
		fmt.Fprint(w, token)
	} else if _, ok := i.tokens.Load(r.Header.Get("X-Aws-Ec2-Metadata-Token")); !ok {
		w.WriteHeader(http.StatusUnauthorized)
	} else if content := i.item(r.URL.Path); content == "" {
		w.WriteHeader(http.StatusNotFound)
	} else {
		fmt.Fprint(w, content)
	}
}

func (i *Instance) item(path string) string {
	const roles = "/latest/meta-data/iam/security-credentials/"
	switch m, c := i.Machine, i.Credentials; path {
	case "/latest/dynamic/instance-identity/document":
		return document(map[string]string{
			"instanceId": m.ID, "privateIp": cmp.Or(iplist.V4.In(m.Addresses()), "169.254.1.74"), "region": m.Region, "availabilityZone": m.Zone, "instanceType": m.Type,
			"pendingTime": m.Launched.UTC().Format(time.RFC3339),
		})
	case "/latest/meta-data/ipv6":
		return iplist.V6.In(m.Addresses())
	case "/latest/meta-data/instance-id":
		return m.ID
	case "/latest/meta-data/instance-type":
		return m.Type
	case "/latest/meta-data/local-ipv4":
		return m.Address
	case "/latest/meta-data/placement/availability-zone":
		return m.Zone
	case roles:
		return i.Role
	case roles + i.Role:
		return document(map[string]string{
			"Code": "Success", "Type": "AWS-HMAC", "AccessKeyId": c.AccessKeyID, "SecretAccessKey": c.SecretAccessKey, "Token": c.SessionToken,
			"Expiration": time.Now().Add(6 * time.Hour).UTC().Format(time.RFC3339),
		})
	}
	content, _ := i.items.Load(strings.TrimPrefix(path, "/latest/meta-data/"))
	text, _ := content.(string)
	return text
}

// document is laid out as EC2's are.
func document(fields map[string]string) string {
	text, _ := json.MarshalIndent(fields, "", "  ") // Strings always encode.
	return strings.ReplaceAll(string(text), `": "`, `" : "`)
}
