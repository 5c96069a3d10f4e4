package fakegce

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/big"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"
)

const keyID = "fake"

var (
	signingKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })
	encode     = base64.RawURLEncoding.EncodeToString
)

// Claims are those of an instance's identity token.
type Claims struct {
	Issuer   string `json:"iss"`
	Audience string `json:"aud"`
	Expires  int64  `json:"exp"`
	Google   struct {
		Instance struct {
			Project string `json:"project_id"`
			Zone    string `json:"zone"`
			Name    string `json:"instance_name"`
			ID      string `json:"instance_id"`
		} `json:"compute_engine"`
	} `json:"google,omitzero"`
}

// MetadataURL returns the URL of one instance's metadata server, on loopback.
func (c *Cloud) MetadataURL(instance string) string { return c.URL + "/instances/" + instance }

// Preempt tells an instance that it is about to be stopped.
func (c *Cloud) Preempt(instance string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.preempted[text(c.resources[c.instance(instance)], "id")] = true
	c.changed.Broadcast()
}

func (c *Cloud) instance(name string) string {
	for _, resource := range c.all("instances") {
		if path.Base(resource) == name {
			return resource
		}
	}
	return ""
}

// Claims returns what the metadata server would sign for an instance.
func (c *Cloud) Claims(instance, audience string) Claims {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.claims(c.instance(instance), audience)
}

func (c *Cloud) claims(resource, audience string) Claims {
	claims := Claims{Issuer: "https://accounts.google.com", Audience: audience, Expires: time.Now().Add(time.Hour).Unix()}
	i := &claims.Google.Instance
	i.Project, i.Zone, i.Name, i.ID = projectOf(resource), path.Base(scope(resource)), path.Base(resource), text(c.resources[resource], "id")
	return claims
}

// Sign returns a token with the signature that the cloud's published key verifies.
func (c *Cloud) Sign(claims Claims) string {
	payload, _ := json.Marshal(claims) // Strings and numbers always encode.
	content := encode([]byte(`{"alg":"RS256","typ":"JWT","kid":"`+keyID+`"}`)) + "." + encode(payload)
	digest := sha256.Sum256([]byte(content))
	signature, err := rsa.SignPKCS1v15(nil, c.key, crypto.SHA256, digest[:])
	if err != nil {
		c.t.Error(err)
	}
	return content + "." + encode(signature)
}

func (c *Cloud) serveKeys(w http.ResponseWriter) {
	c.mu.Lock()
	intercept := c.intercept
	c.mu.Unlock()
	var failure *Failure
	if intercept != nil {
		failure = intercept(Call{Method: "oauth2.certs"})
	}
	key := object{"kid": keyID, "kty": "RSA", "alg": "RS256", "n": encode(c.key.N.Bytes()), "e": encode(big.NewInt(int64(c.key.E)).Bytes())}
	respond(w, object{"keys": []any{key}}, failure)
}

// Metadata returns the metadata server as one instance sees it.
func (c *Cloud) Metadata(instance string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		resource := c.instance(instance)
		o, key := c.resources[resource], strings.TrimPrefix(r.URL.Path, "/computeMetadata/v1/instance/")
		accounts, query := children(o, "serviceAccounts"), r.URL.Query()
		switch {
		case r.Header.Get("Metadata-Flavor") != "Google":
			http.Error(w, "Missing Metadata-Flavor:Google header", http.StatusForbidden)
		case o == nil, strings.HasPrefix(key, "service-accounts/") && len(accounts) == 0:
			http.NotFound(w, r)
		case key == "" && query.Get("recursive") == "true":
			respond(w, describe(resource, o), nil)
		case key == "service-accounts/default/token":
			respond(w, object{"access_token": tokenPrefix + text(accounts[0], "email"), "expires_in": 3599, "token_type": "Bearer"}, nil)
		case key == "service-accounts/default/identity" && query.Has("audience"):
			claims := c.claims(resource, query.Get("audience"))
			if query.Get("format") != "full" {
				claims.Google = Claims{}.Google
			}
			fmt.Fprint(w, c.Sign(claims))
		case key == "preempted":
			value := func() string { return strings.ToUpper(fmt.Sprint(c.preempted[text(o, "id")])) }
			c.await(r, func() bool { return query.Get("wait_for_change") != "true" || query.Get("last_etag") != value() })
			w.Header().Set("ETag", value())
			fmt.Fprint(w, value())
		default:
			http.NotFound(w, r)
		}
	})
}

// describe differs from the API: the ID is a number, and paths have the project's number.
func describe(resource string, o object) object {
	nic := children(o, "networkInterfaces")[0]
	var accesses []any
	for _, access := range children(nic, "accessConfigs") {
		accesses = append(accesses, object{"externalIp": access["natIP"], "type": access["type"]})
	}
	return object{
		"id": json.Number(text(o, "id")), "name": o["name"], "zone": "projects/1234567890/zones/" + path.Base(scope(resource)),
		"machineType":       "projects/1234567890/machineTypes/" + path.Base(text(o, "machineType")),
		"networkInterfaces": []any{object{"ip": nic["networkIP"], "accessConfigs": accesses}},
	}
}
