package update

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/revision/chart"
	"github.com/keelson/keelson/controlplane/internal/revision/compile"
	"github.com/keelson/keelson/controlplane/internal/spec/addonfiles"
	"github.com/keelson/keelson/controlplane/internal/spec/cluster"
	"github.com/keelson/keelson/controlplane/internal/spec/document"
	"github.com/keelson/keelson/images"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/release/cache"
	"github.com/keelson/keelson/internal/stored/change"
	"github.com/keelson/keelson/internal/stored/state"
)

// Prepare resolves all that the cluster's spec refers to, and compiles it. It changes only the cache.
func Prepare(ctx context.Context, c *access.Cluster, set *cluster.Set) (*Update, error) {
	return Repeat(ctx, c, set, Draws{})
}

func (u *Update) compile(ctx context.Context, set *cluster.Set) (*Update, error) {
	c := u.cluster
	if err := u.open(ctx, set, false); err != nil {
		return nil, err
	}
	in := compile.Input{Set: set, UID: c.Record.UID, Adoption: c.Record.Adoption}
	for _, resolve := range []func(context.Context, *compile.Input) error{u.resolveCloud, u.resolveSecrets, u.resolveAssets, u.resolveAddons} {
		if err := resolve(ctx, &in); err != nil {
			return nil, err
		}
	}
	next, err := compile.Revision(in)
	if err != nil {
		return nil, err
	}
	next.Documents, next.Pins = c.Record.Documents, u.pins.chosen()
	next.Layout, next.Shown = state.PrivateLayout, u.shown
	return u, u.settle(ctx, next)
}

func (u *Update) resolveCloud(ctx context.Context, in *compile.Input) (err error) {
	defer live.Await(ctx, "the cloud's machine images")()
	if in.Platform, err = u.infra.Platform(ctx); err != nil {
		return err
	}
	in.Images = map[string]cloud.Image{}
	named := namingImages(in.Documents)
	for _, g := range in.Groups {
		if in.Images[g.Metadata.Name], err = u.pins.image(ctx, u.infra, g, named[g.Metadata.Name]); err != nil {
			return fmt.Errorf("group %s: %w", g.Metadata.Name, err)
		}
	}
	return nil
}

func (u *Update) bundleOptions(in *compile.Input) (images.Options, error) {
	c := &in.Cluster.Spec
	opts := images.Options{
		Local: in.Platform.BundleURL != "", AnyHost: in.Platform.BundleInStore(), KubernetesVersion: c.KubernetesVersion, Progress: u.cluster.Env.Progress,
		FileRepository: c.Assets.FileRepository, ContainerRegistry: c.Assets.ContainerRegistry,
		ContainerdVersion: c.Containerd.Version, RuncVersion: c.Containerd.Runc.Version, Crictl: c.Containerd.InstallCriCtl,
		ContainerProxy: c.Assets.ContainerProxy, ContainerdFiles: c.Containerd.Packages, RuncFiles: c.Containerd.Runc.Packages,
		Pins: u.pins.versions, PinnedSource: images.Source(u.pins.kept.Source),
	}
	if provider := in.Platform.CredentialProvider; provider != nil {
		opts.CredentialProvider = provider.Name
	}
	if in.ReleaseURL != "" {
		opts.KubernetesVersion = in.ReleaseURL
	}
	for _, etcd := range c.EtcdClusters {
		if etcd.Version != "" && opts.EtcdVersion != "" && etcd.Version != opts.EtcdVersion {
			return opts, errors.New("spec.etcdClusters: all etcd clusters run one version")
		}
		if etcd.Image != c.EtcdClusters[0].Image {
			return opts, errors.New("spec.etcdClusters: all etcd clusters run one program, so each needs the same image")
		}
		opts.EtcdVersion, opts.EtcdImage = max(opts.EtcdVersion, etcd.Version), etcd.Image
	}
	for _, image := range in.Images {
		opts.Arches = append(opts.Arches, image.Arch)
	}
	slices.Sort(opts.Arches)
	opts.Arches = slices.Compact(opts.Arches)
	var err error
	opts.Charts, err = chart.Versions(chart.Input{Cluster: in.Cluster, Groups: in.Groups, Drivers: in.Cloud.Drivers, Pins: u.pins.versions})
	return opts, err
}

func (u *Update) resolveAssets(ctx context.Context, in *compile.Input) error {
	defer live.Await(ctx, "the programs and images that machines run")()
	opts, err := u.bundleOptions(in)
	if err != nil {
		return err
	}
	if u.programs, err = u.ownPrograms(opts.Arches); err != nil {
		return err
	}
	for _, p := range u.programs {
		in.Programs = append(in.Programs, p.Asset)
	}
	if in.Bundle, err = images.Resolve(ctx, opts); err != nil {
		return err
	}
	u.Bundle, u.pins.next.Source = in.Bundle, string(in.Bundle.Source)
	for _, a := range in.Bundle.Assets {
		if in.Platform.BundleInStore() || slices.Contains(a.URLs, a.SHA256) {
			dir, err := cache.Dir()
			if err != nil {
				return err
			}
			u.programs = append(u.programs, program{a, filepath.Join(cache.Blobs(dir), a.SHA256)})
		}
	}
	return u.keepProxyImage(ctx, in.Bundle)
}

// keepProxyImage adds the kube-proxy from before the last upgrade to a bundle that carries its images. Machines of
// the new version run that one until the roll ends, and have no registry to pull it from.
func (u *Update) keepProxyImage(ctx context.Context, bundle *images.Bundle) error {
	if u.Previous == nil {
		return nil
	}
	held, err := u.cluster.Revision(ctx, cmp.Or(u.Assignments.AddonsHeld, u.Previous.Number))
	if err != nil {
		return err
	}
	repository, _ := change.Asset(asset.Asset{Name: bundle.Images.Proxy})
	for _, group := range u.Previous.Groups {
		if group.Config == nil {
			continue
		}
		for _, a := range group.Config.Assets {
			// Between upgrades it stays, so that the same spec goes on compiling to the same revision.
			wanted := group.Config.KubernetesVersion == bundle.KubernetesVersion || a.Name == repository+":v"+held.Groups[group.Name].Versions().Kubernetes
			has := slices.ContainsFunc(bundle.Assets, func(b asset.Asset) bool { return b.Name == a.Name })
			if wanted && !has && strings.HasPrefix(a.Name, repository+":") {
				bundle.Assets = append(bundle.Assets, a)
			}
		}
	}
	return nil
}

func (u *Update) chartInput(in *compile.Input) (input chart.Input, err error) {
	input = chart.Input{
		Cluster: in.Cluster, Groups: in.Groups, KubernetesVersion: in.Bundle.KubernetesVersion, Cloud: in.Platform.Addons, Drivers: in.Cloud.Drivers,
		CoreDNSImage: in.Bundle.Images.CoreDNS, ProxyImage: in.Bundle.Images.Proxy,
		Repository: os.Getenv("KEELSON_CHART_MIRROR"), Bundled: in.Bundle.Charts, Pins: u.pins.versions,
	}
	input.Taken = func(ctx context.Context, digest string) (*addonfiles.Files, error) {
		return addonfiles.Get(ctx, u.cluster.State.Store, in.Documents, digest)
	}
	if input.Objects, err = document.Encode(in.Objects...); err != nil {
		return input, err
	}
	if input.CacheDir, err = cache.Dir(); err != nil {
		return input, err
	}
	input.Previous = u.earlierAddons()
	return input, nil
}

func (u *Update) resolveAddons(ctx context.Context, in *compile.Input) error {
	defer live.Await(ctx, "the addons' charts")()
	input, err := u.chartInput(in)
	if err == nil {
		in.Addons, err = u.renderAddons(ctx, input)
	}
	return err
}

// resolveSecrets picks the values that node configs refer to. Secrets are encrypted with a generated key,
// unless the spec asks for the user's own config.
func (u *Update) resolveSecrets(ctx context.Context, in *compile.Input) error {
	secrets, _, err := u.cluster.State.Secrets().GetOrZero(ctx)
	if err != nil {
		return err
	}
	if credentials, ok := secrets.Current(wire.SecretDockerConfig); ok {
		in.Credentials = &credentials.SecretRef
	}
	own := in.Cluster.Spec.EncryptionConfig
	eligible := &state.Secrets{Values: slices.DeleteFunc(slices.Clone(secrets.Values), func(s state.Secret) bool { return s.Generated == own })}
	current, ok := eligible.Current(wire.SecretEncryptionConfig)
	switch {
	case ok:
		in.Encryption = current.SecretRef
	case own:
		return errors.New("spec.encryptionConfig is true, and there is no such secret: run `keelson create secret encryptionconfig -f FILE`")
	case u.Previous != nil && len(secrets.Values) == 0:
		return fmt.Errorf("%s is missing from the store, and without it no Secret can be read; restore it", u.cluster.State.Secrets().Key)
	default:
		u.generated = secrets.Add(wire.SecretEncryptionConfig, newEncryptionConfig())
		u.generated.Generated, u.generated.ID = true, cmp.Or(u.draws.EncryptionID, u.generated.ID)
		in.Encryption = u.generated.SecretRef
	}
	return nil
}

// newEncryptionConfig uses secretbox, the one provider without a KMS that is authenticated and
// does not need its key rotated after a number of writes.
func newEncryptionConfig() []byte {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // never fails
	return fmt.Appendf(nil, `{"apiVersion":"apiserver.config.k8s.io/v1","kind":"EncryptionConfiguration","resources":[`+
		`{"resources":["secrets"],"providers":[{"secretbox":{"keys":[{"name":"keelson-%s","secret":"%s"}]}},{"identity":{}}]}]}`,
		rand.Text()[:8], base64.StdEncoding.EncodeToString(key))
}
