package containerd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/layout"
)

const providerTimeout = time.Minute

// pull goes through the CRI, and so through the mirrors and the proxy. containerd itself has no credentials
// when it pulls the sandbox image. An image that is there already is taken as it is, unless it has
// displaced one that was pulled here, whose digest the ledger keeps.
func (r *Runtime) pull(ctx context.Context, c *connection, in Input, named reference.Named) error {
	name := named.String()
	known, _ := r.host.Owned(ImageID(name))
	if image, err := c.ImageService().Get(ctx, name); err == nil && (known == "" || known == image.Target.Digest.String()) {
		return nil
	}
	if err := r.pullNow(ctx, c, in, named); err != nil {
		return err
	}
	image, err := c.ImageService().Get(ctx, name)
	if err != nil {
		return err
	}
	return r.host.Own(ImageID(name), image.Target.Digest.String())
}

func (r *Runtime) pullNow(ctx context.Context, c *connection, in Input, named reference.Named) error {
	name := named.String()
	login, err := credentialFor(in.DockerConfig, named.Name())
	if err != nil {
		return err
	}
	var providerErr error // It matters only if the pull fails: the image may be public.
	if provider := in.providerFor(named); provider != nil && login == (credential{}) {
		login, providerErr = r.askProvider(ctx, provider, in, named.Name())
	}
	auth := &cri.AuthConfig{Auth: login.basic(), IdentityToken: login.IdentityToken}
	if _, err := c.images.PullImage(ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: name}, Auth: auth}); err != nil {
		return errors.Join(fmt.Errorf("pull %s: %w", name, err), providerErr)
	}
	return nil
}

// providerFor returns the kubelet's credential provider, if it is for the image's registry.
func (in Input) providerFor(named reference.Named) *nodeconfig.CredentialProvider {
	if provider := in.Config.Kubelet.CredentialProvider; provider != nil {
		if key, _ := bestKey(provider.MatchImages, named.Name()); key != "" { // The kubelet will name a bad pattern.
			return provider
		}
	}
	return nil
}

// askProvider runs a credential provider as the kubelet would.
func (r *Runtime) askProvider(ctx context.Context, provider *nodeconfig.CredentialProvider, in Input, repository string) (credential, error) {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	request, _ := json.Marshal(map[string]string{ // Strings always encode.
		"apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderRequest", "image": repository,
	})
	var stdout bytes.Buffer
	var stderr strings.Builder
	program := filepath.Join(cmp.Or(in.providerDir, r.host.Path(layout.BinDir)), provider.Name)
	cmd := exec.CommandContext(ctx, program, provider.Args...) //nolint:gosec // It is a verified asset.
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Environ(), bytes.NewReader(request), &stdout, &stderr
	for _, env := range []map[string]string{in.Proxy, provider.Env} {
		for name, value := range env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	if err := r.host.Exec(cmd); err != nil {
		return credential{}, fmt.Errorf("%s: %w: %s", provider.Name, err, host.LastWords(stderr.String()))
	}
	var response struct {
		Auth map[string]credential `json:"auth"`
	}
	if json.Unmarshal(stdout.Bytes(), &response) != nil { // The decoder's own error may quote the secret.
		return credential{}, fmt.Errorf("%s: its answer is not a CredentialProviderResponse", provider.Name)
	}
	key, _ := bestKey(slices.Sorted(maps.Keys(response.Auth)), repository)
	if key == "" {
		return credential{}, fmt.Errorf("%s has no credential for %s", provider.Name, repository)
	}
	return response.Auth[key], nil
}
