// Package kubeconfig adds a cluster to the operator's kubeconfig, and takes it out again.
// Entries of other names are left alone.
package kubeconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/google/renameio/v2"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// Entry is a cluster's part of a kubeconfig. Its cluster and context are called Name.
type Entry struct {
	Name       string
	Server     string
	ServerName string
	CA         []byte
	// Certificate and Key, if set, become the user called Name.
	Certificate, Key []byte
	// User, if set, names an existing user for the context.
	User string
}

// File is a kubeconfig on disk.
type File struct {
	Path string
	// owner is who called sudo, if it was used. What is created belongs to them.
	owner *user.User
}

// Find returns the file at path, else the first of KUBECONFIG, else the one in the calling user's home.
func Find(path string) (File, error) {
	f := File{Path: path}
	if name := os.Getenv("SUDO_USER"); name != "" && os.Geteuid() == 0 {
		var err error
		if f.owner, err = user.Lookup(name); err != nil {
			return f, fmt.Errorf("look up the user who called sudo: %w", err)
		}
	}
	for _, listed := range filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar)) {
		if f.Path == "" {
			f.Path = listed
		}
	}
	if f.Path != "" {
		return f, nil
	}
	home, err := os.UserHomeDir()
	if f.owner != nil {
		home, err = f.owner.HomeDir, nil
	}
	f.Path = filepath.Join(home, clientcmd.RecommendedHomeDir, clientcmd.RecommendedFileName)
	return f, err
}

// Merge writes an entry and makes it the current context.
func (f File) Merge(e Entry) error {
	return f.edit(func(config *api.Config) error {
		cluster := orNew(config.Clusters, e.Name)
		cluster.Server, cluster.TLSServerName = e.Server, e.ServerName
		cluster.CertificateAuthorityData, cluster.CertificateAuthority, cluster.InsecureSkipTLSVerify = e.CA, "", false
		context := orNew(config.Contexts, e.Name)
		context.Cluster = e.Name
		switch {
		case e.User != "" && config.AuthInfos[e.User] == nil:
			return fmt.Errorf("there is no user %q", e.User)
		case e.User != "":
			context.AuthInfo = e.User
		case e.Key != nil:
			config.AuthInfos[e.Name] = &api.AuthInfo{ClientCertificateData: e.Certificate, ClientKeyData: e.Key}
			context.AuthInfo = e.Name
		}
		config.CurrentContext = e.Name
		return nil
	})
}

// Remove takes out the entries of a name, if its cluster has this CA: a namesake from another store stays.
func (f File) Remove(name string, ca []byte) error {
	return f.edit(func(config *api.Config) error {
		if cluster := config.Clusters[name]; cluster == nil || !bytes.Contains(cluster.CertificateAuthorityData, ca) {
			return errUnchanged
		}
		delete(config.Clusters, name)
		delete(config.Contexts, name)
		delete(config.AuthInfos, name)
		if config.CurrentContext == name {
			config.CurrentContext = ""
		}
		return nil
	})
}

var errUnchanged = errors.New("unchanged")

func orNew[T any](m map[string]*T, name string) *T {
	if m[name] == nil {
		m[name] = new(T)
	}
	return m[name]
}

func (f File) edit(change func(*api.Config) error) error {
	config, err := clientcmd.LoadFromFile(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		config, err = api.NewConfig(), nil
	}
	if err == nil {
		err = change(config)
	}
	if err == nil {
		err = f.write(config)
	}
	if err != nil && !errors.Is(err, errUnchanged) {
		return fmt.Errorf("kubeconfig %s: %w", f.Path, err)
	}
	return nil
}

// write replaces the file in one step, through a symbolic link if it is one.
func (f File) write(config *api.Config) error {
	data, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	path := f.Path
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	created := []string{path}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		created = append(created, filepath.Dir(path))
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(path, data, 0o600); err != nil || f.owner == nil {
		return err
	}
	uid, uidErr := strconv.Atoi(f.owner.Uid)
	gid, gidErr := strconv.Atoi(f.owner.Gid)
	err = errors.Join(uidErr, gidErr)
	for _, name := range created {
		if err == nil {
			err = os.Lchown(name, uid, gid)
		}
	}
	return err
}
