package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"time"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/idtoken"
	"google.golang.org/api/option"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/gce/api"
	"github.com/keelson/keelson/internal/cloud/gce/metadata"
)

const (
	issuer = "https://accounts.google.com"
	// maxToken is several times the size of a real one.
	maxToken = 8 << 10
)

// claims is what Google says about the instance that asked for a token.
type claims struct {
	Project string `json:"project_id"`
	Zone    string `json:"zone"`
	Name    string `json:"instance_name"`
	ID      uint64 `json:"instance_id,string"`
}

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", cloud.ErrRefused, fmt.Sprintf(format, args...))
}

// Verify believes a token only as far as to look its instance up: any customer of Google's can get one for our audience.
func (s *service) Verify(ctx context.Context, proof []byte, challenge string) (cloud.Machine, error) {
	claimed, err := s.readToken(ctx, proof, challenge)
	if err != nil {
		return cloud.Machine{}, err
	}
	instance, err := api.Get(ctx, s.client.Instances.Get(claimed.Project, claimed.Zone, claimed.Name).Context(ctx))
	if err != nil {
		return cloud.Machine{}, fmt.Errorf("look up instance %s: %w", claimed.Name, err)
	}
	if instance == nil || instance.Id != claimed.ID {
		return cloud.Machine{}, refuse("instance %s with the ID %d no longer exists", claimed.Name, claimed.ID)
	}
	manager, err := s.managerOf(ctx, instance)
	if err != nil {
		return cloud.Machine{}, err
	}
	i := slices.IndexFunc(manager.Members, func(m *compute.ManagedInstance) bool { return m.Id == instance.Id })
	if i < 0 {
		return cloud.Machine{}, refuse("instance %s is not a member of %s", instance.Name, manager.Name)
	}
	m := s.client.Machine(manager, manager.Members[i], instance)
	if m.State != cloud.Running && m.State != cloud.Pending {
		return cloud.Machine{}, refuse("instance %s is %s", instance.Name, m.State)
	}
	return m, nil
}

func (s *service) readToken(ctx context.Context, proof []byte, challenge string) (claims, error) {
	if len(proof) > maxToken {
		return claims{}, refuse("the token has more than %d bytes", maxToken)
	}
	token, err := s.validator.Validate(ctx, string(proof), metadata.Audience(challenge))
	if errors.As(err, new(*url.Error)) {
		return claims{}, fmt.Errorf("fetch Google's signing keys: %w", err)
	}
	if err != nil {
		return claims{}, refuse("%.200s", err)
	}
	var google struct {
		Instance claims `json:"compute_engine"`
	}
	text, err := json.Marshal(token.Claims["google"])
	switch {
	case token.Issuer != issuer:
		return claims{}, refuse("the token's issuer is %.80q", token.Issuer)
	case err != nil || json.Unmarshal(text, &google) != nil || google.Instance.ID == 0:
		return claims{}, refuse("the token is not an instance's")
	case google.Instance.Project != s.client.Project:
		return claims{}, refuse("the token is from the project %.80q, not %s", google.Instance.Project, s.client.Project)
	}
	return google.Instance, nil
}

// managerOf returns, with its members, the group of ours that an instance's metadata names.
// Metadata can be edited, so that is only where to look.
func (s *service) managerOf(ctx context.Context, instance *compute.Instance) (*api.Manager, error) {
	for _, item := range cmp.Or(instance.Metadata, &compute.Metadata{}).Items {
		if item.Key != "created-by" || item.Value == nil {
			continue
		}
		found, err := api.Get(ctx, s.client.InstanceGroupManagers.Get(s.client.Project, path.Base(instance.Zone), path.Base(*item.Value)).Context(ctx))
		if err != nil {
			return nil, fmt.Errorf("look up the group of instance %s: %w", instance.Name, err)
		}
		if mark, ours := s.client.Mark(cmp.Or(found, &compute.InstanceGroupManager{}).Description); ours {
			manager := &api.Manager{InstanceGroupManager: found, Mark: mark}
			return manager, s.client.LoadMembers(ctx, manager)
		}
	}
	return nil, refuse("instance %s is in none of this cluster's groups", instance.Name)
}

func newValidator(ctx context.Context, endpoint string) (*idtoken.Validator, error) {
	keys := keySource(cmp.Or(endpoint, "https://www.googleapis.com") + "/oauth2/v3/certs")
	return idtoken.NewValidator(ctx, option.WithHTTPClient(&http.Client{Transport: keys, Timeout: 15 * time.Second}))
}

// keySource answers every request with the keys that sign instances' tokens, so that a token cannot choose
// others by its algorithm. Any failure is the transport's, which tells it from a bad token.
type keySource string

func (k keySource) RoundTrip(asked *http.Request) (*http.Response, error) {
	req, err := http.NewRequestWithContext(asked.Context(), http.MethodGet, string(k), nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err == nil && resp.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("%s answered %s", string(k), resp.Status), resp.Body.Close())
	}
	return resp, err
}
