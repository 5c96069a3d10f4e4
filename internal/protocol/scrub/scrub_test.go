package scrub

import (
	"encoding/base64"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestWhatIsNoSecretStays(t *testing.T) {
	secrets := new(Secrets)
	secrets.File([]byte("apiVersion: apiserver.config.k8s.io/v1\n"))
	const text = "apiVersion: apiserver.config.k8s.io/v1beta1\n--use-service-account-credentials=true client-cert-auth = false\n"
	if got := secrets.Scrubber().Text(text); got != text {
		t.Errorf("got %q", got)
	}
}

func TestJSONStaysJSON(t *testing.T) {
	random, scrubber := rand.NewChaCha8([32]byte{1}), new(Secrets).Scrubber()
	for range 200 {
		key := make([]byte, 48)
		_, _ = random.Read(key)
		line := base64.StdEncoding.EncodeToString(key)
		data, _ := json.Marshal(map[string]string{"a": "x\n" + line + "\n" + line, "b": "<" + line, "token": "abc\"def", "c": `password="abcd\e"`})
		if got := scrubber.Text(string(data)); !json.Valid([]byte(got)) || strings.Contains(got, line[8:]) {
			t.Fatalf("%s became %s", data, got)
		}
	}
}

func TestAnUnquotedValueIsHiddenHoweverItsLineEnds(t *testing.T) {
	scrubber := new(Secrets).Scrubber()
	for name, want := range map[string]string{
		"password": Mark, "passwd": Mark, "sessionToken": Mark, "apiKey": Mark, "SecretAccessKey": Mark, "private_key": Mark, "secret-key": Mark,
		"topologyKey": "some-value", "key": "some-value",
	} {
		for _, ending := range []string{"", "\n", "\r\n", "\r\r\n", " \n"} {
			if got := scrubber.Text("  " + name + ": some-value" + ending); got != "  "+name+": "+want+ending {
				t.Errorf("%s before %q: got %q", name, ending, got)
			}
		}
	}
}
