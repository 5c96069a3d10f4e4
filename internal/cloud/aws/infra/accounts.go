package infra

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/keelson/keelson/internal/cloud/aws/platform"
	"github.com/keelson/keelson/internal/cloud/aws/policy"
	"github.com/keelson/keelson/internal/cloud/naming"
	"github.com/keelson/keelson/internal/cloud/resource"
)

type providerSpec struct {
	URL, ARN  string
	Audiences []string
}

func (c *cluster) providerKind() *kind[providerSpec, *iam.GetOpenIDConnectProviderOutput] {
	type f = found[*iam.GetOpenIDConnectProviderOutput]
	return &kind[providerSpec, *iam.GetOpenIDConnectProviderOutput]{
		name: "oidc-provider",
		load: func(ctx context.Context) (listed []f, err error) {
			providers, err := c.iam.ListOpenIDConnectProviders(ctx, &iam.ListOpenIDConnectProvidersInput{}) // it has no pages
			for _, p := range val(providers).OpenIDConnectProviderList {
				_, issuer, _ := strings.Cut(val(p.Arn), ":oidc-provider/")
				if !strings.Contains(issuer, "s3.") {
					continue
				}
				out, err := c.iam.GetOpenIDConnectProvider(ctx, &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: p.Arn})
				if err == nil {
					listed = append(listed, f{item: out, id: val(p.Arn), name: issuer, tags: iamTags(out.Tags)})
				} else if !absent(err) {
					return nil, err
				}
			}
			return listed, err
		},
		retag: func(ctx context.Context, id string, set tags, unset []string) error {
			if len(unset) > 0 {
				return only(c.iam.UntagOpenIDConnectProvider(ctx, &iam.UntagOpenIDConnectProviderInput{OpenIDConnectProviderArn: &id, TagKeys: unset}))
			}
			return only(c.iam.TagOpenIDConnectProvider(ctx, &iam.TagOpenIDConnectProviderInput{OpenIDConnectProviderArn: &id, Tags: set.iam()}))
		},
		remove: func(ctx context.Context, p f) error {
			return gone(c.iam.DeleteOpenIDConnectProvider(ctx, &iam.DeleteOpenIDConnectProviderInput{OpenIDConnectProviderArn: &p.id}))
		},
		shows: func(w providerSpec) settings { return settings{"audiences": joined(w.Audiences)} },
		create: func(ctx context.Context, w providerSpec, t tags) (string, error) {
			out, err := c.iam.CreateOpenIDConnectProvider(ctx, &iam.CreateOpenIDConnectProviderInput{Url: &w.URL, ClientIDList: w.Audiences, Tags: t.iam()})
			return val(val(out).OpenIDConnectProviderArn), err
		},
		compare: func(_ context.Context, d *resource.Diff, w providerSpec, have *iam.GetOpenIDConnectProviderOutput) error {
			for _, audience := range without(w.Audiences, have.ClientIDList) {
				d.Update("audience", "", audience, func(ctx context.Context) error {
					return only(c.iam.AddClientIDToOpenIDConnectProvider(ctx, &iam.AddClientIDToOpenIDConnectProviderInput{
						OpenIDConnectProviderArn: &w.ARN, ClientID: &audience,
					}))
				})
			}
			for _, audience := range without(have.ClientIDList, w.Audiences) {
				d.Update("audience", audience, "", func(ctx context.Context) error {
					return only(c.iam.RemoveClientIDFromOpenIDConnectProvider(ctx, &iam.RemoveClientIDFromOpenIDConnectProviderInput{
						OpenIDConnectProviderArn: &w.ARN, ClientID: &audience,
					}))
				})
			}
			return nil
		},
	}
}

// addProvider registers the issuer with IAM, which trusts S3's certificate and so needs no thumbprint.
func (b *builder) addProvider(issuer, providerARN string, documents *ref) *ref {
	const limit = 255
	if len(b.issuerURL) > limit {
		b.refuse(fmt.Errorf("spec.serviceAccountIssuerDiscovery.discoveryStore: the issuer %s is longer than IAM's limit of %d", b.issuerURL, limit))
	}
	audiences := set(append([]string{platform.Audience, "sts.amazonaws.com"}, b.spec.ServiceAccountIssuerDiscovery.AdditionalAudiences...))
	return add(b, b.providers, want[providerSpec]{
		Key: issuer, Name: issuer, needs: []*ref{documents}, Spec: providerSpec{URL: b.issuerURL, ARN: providerARN, Audiences: audiences},
	})
}

// accountKey is that of a service account's role. No tag holds a *.
func accountKey(namespace, name string) string {
	return naming.Fit(name+"."+strings.ReplaceAll(namespace, "*", "_")+".sa", maxTagValue)
}

// addServiceAccounts publishes the keys of service-account tokens, and gives service accounts their roles.
func (b *builder) addServiceAccounts() {
	if b.issuerURL == "" {
		return
	}
	discovery, issuer := b.spec.ServiceAccountIssuerDiscovery, strings.TrimPrefix(b.issuerURL, "https://")
	providerARN := "arn:" + b.partition + ":iam::" + b.accountID + ":oidc-provider/" + issuer
	need := b.addDocuments(strings.TrimRight(discovery.DiscoveryStore, "/"))
	if discovery.EnableAWSOIDCProvider {
		need = b.addProvider(issuer, providerARN, need)
	}
	roles := map[string]*role{}
	roleOf := func(namespace, name string) *role {
		key := accountKey(namespace, name)
		if roles[key] == nil {
			trust := policy.Statement{Effect: "Allow", Action: policy.List{"sts:AssumeRoleWithWebIdentity"}, Principal: map[string]policy.List{"Federated": {providerARN}}}
			operator := "StringEquals"
			if strings.Contains(namespace, "*") {
				operator = "StringLike"
			}
			roles[key] = &role{
				key: key, Name: b.accountRoleName(namespace, name), needs: []*ref{need}, Inline: map[string][]json.RawMessage{},
				Trust: trust.If(operator, issuer+":sub", "system:serviceaccount:"+namespace+":"+name),
			}
		}
		return roles[key]
	}
	if b.spec.IAM.UseServiceAccountExternalPermissions {
		for _, account := range platform.Accounts(b.ref.Spec, b.partition) {
			roleOf(account.Namespace, account.Name).Inline[ownPolicy] = encoded(account.Statements...)
		}
	}
	for _, account := range b.spec.IAM.ServiceAccountExternalPermissions {
		r := roleOf(account.Namespace, account.Name)
		more, _ := parseStatements(account.AWS.InlinePolicy) // Complete has checked
		r.Inline["additional"], r.Attached = append(r.Inline["additional"], more...), append(r.Attached, account.AWS.PolicyARNs...)
	}
	for _, key := range slices.Sorted(maps.Keys(roles)) {
		b.addRole(*roles[key])
	}
}
