// Package accounts keeps the service accounts that stand for the store's users in a cluster.
//
// A token, unlike a certificate, stops working when its account is deleted.
package accounts

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	typedrbac "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/stored/state"
)

const (
	// Namespace holds the accounts and nothing else.
	Namespace = "keelson-users"
	// label marks an account and its binding with the account's name.
	label = "keelson.dev/user"
	// bindingPrefix and an account's name make the name of its binding.
	bindingPrefix = "keelson:user:"
)

var storageKey = regexp.MustCompile(`/(?:serviceaccounts/` + Namespace + `/|(?:clusterrolebindings|rolebindings/[^/]+)/` + bindingPrefix + `)([^/]+)$`)

// OfKey returns the account that a key of the API server's etcd is for, as the account itself or its binding. It is empty for other keys.
func OfKey(key string) string {
	if match := storageKey.FindStringSubmatch(key); match != nil && match[1] != "default" {
		return match[1]
	}
	return ""
}

// ErrNoAPI means that the accounts could not be listed, so that nothing was tried.
var ErrNoAPI = errors.New("list the users' service accounts")

// Client acts on the accounts.
type Client struct {
	Core typedcore.CoreV1Interface
	rbac typedrbac.RbacV1Interface
}

// New returns a client that has not called the API yet.
func New(config *rest.Config) (*Client, error) {
	core, err := typedcore.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	rbac, err := typedrbac.NewForConfig(config)
	return &Client{core, rbac}, err
}

// Create makes a user's account and binds it to its role. The user must be in the store first, or Sweep removes it.
func (c *Client) Create(ctx context.Context, u state.User) error {
	_, err := c.Core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create the namespace %s: %w", Namespace, err)
	}
	meta := metav1.ObjectMeta{Name: u.Account, Labels: map[string]string{label: u.Account}}
	account := &corev1.ServiceAccount{ObjectMeta: meta, AutomountServiceAccountToken: new(false)}
	if _, err := c.Core.ServiceAccounts(Namespace).Create(ctx, account, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("create the service account %s: %w", u.Account, err)
	}
	meta.Name = bindingPrefix + u.Account
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: Namespace, Name: u.Account}}
	role := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: ClusterRole(u)}
	if u.Namespace == "" {
		_, err = c.rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: role}, metav1.CreateOptions{})
	} else {
		_, err = c.rbac.RoleBindings(u.Namespace).Create(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: role}, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("bind %s to the role %s: %w", u.Account, role.Name, err)
	}
	return nil
}

// ClusterRole returns Kubernetes' own role for a user's. Its "admin" is that of a namespace.
func ClusterRole(u state.User) string {
	if u.Role == "admin" && u.Namespace == "" {
		return "cluster-admin"
	}
	return u.Role
}

// List returns the names of the accounts that the cluster has.
func (c *Client) List(ctx context.Context) (names []string, _ error) {
	list, err := c.Core.ServiceAccounts(Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoAPI, err)
	}
	for _, account := range list.Items {
		// Not by its label, which a user with rights here could take off.
		if account.Name != "default" {
			names = append(names, account.Name)
		}
	}
	return names, nil
}

// Sweep removes every account whose user was deleted or has expired. It removes none if the users cannot be read,
// or if sound then finds the store lost or older than it was: a token does not come back with the store.
func (c *Client) Sweep(ctx context.Context, stored state.Object[state.Users], now time.Time, sound func(context.Context) error) error {
	// The accounts are read first: a user is stored before its account is made, so a new one is never taken for a deleted one.
	names, err := c.List(ctx)
	if err != nil || len(names) == 0 {
		return err
	}
	users, _, err := stored.GetOrZero(ctx)
	if err != nil {
		return err
	}
	if names = Strays(names, users, now); len(names) == 0 {
		return nil
	}
	if err := sound(ctx); err != nil {
		return err
	}
	var errs []error
	for _, name := range names {
		if err := c.remove(ctx, name); err != nil {
			errs = append(errs, fmt.Errorf("remove the service account %s/%s: %w", Namespace, name, err))
		}
	}
	return errors.Join(errs...)
}

// Strays returns those of the accounts whose users were deleted or have expired.
func Strays(names []string, users *state.Users, now time.Time) []string {
	live := users.Accounts(now)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(live, name) })
}

// remove takes the bindings first. That counts at once, while an API server goes on accepting a token for 10 seconds.
func (c *Client) remove(ctx context.Context, name string) error {
	its := metav1.ListOptions{LabelSelector: label + "=" + name}
	if err := c.rbac.ClusterRoleBindings().DeleteCollection(ctx, metav1.DeleteOptions{}, its); err != nil {
		return err
	}
	bindings, err := c.rbac.RoleBindings("").List(ctx, its)
	if err != nil {
		return err
	}
	for _, b := range bindings.Items {
		if err := c.rbac.RoleBindings(b.Namespace).Delete(ctx, b.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	if err := c.Core.ServiceAccounts(Namespace).Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
