package system

import "context"

// dnf waits for its lock by itself.
type dnf struct{ runner }

func (dnf) database() []string {
	return []string{"/var/lib/rpm/Packages", "/var/lib/rpm/rpmdb.sqlite", "/usr/lib/sysimage/rpm/rpmdb.sqlite"}
}

// missing knows a package by its name, with or without a version, and by what it provides.
func (d dnf) missing(ctx context.Context, names []string, _ bool) ([]string, error) {
	var missing []string
	for _, name := range names {
		err := d.run(ctx, "rpm", "--query", name)
		if refused(err) {
			err = d.run(ctx, "rpm", "--query", "--whatprovides", name)
		}
		if refused(err) {
			missing = append(missing, name)
		} else if err != nil {
			return nil, err
		}
	}
	return missing, nil
}

func (d dnf) install(ctx context.Context, names []string) error {
	return d.run(ctx, "dnf", append([]string{"--assumeyes", "--setopt=install_weak_deps=False", "install"}, names...)...)
}

func (d dnf) remove(ctx context.Context, name string) error {
	if err := d.run(ctx, "rpm", "--erase", "--test", name); refused(err) {
		return nil
	}
	return d.run(ctx, "rpm", "--erase", name)
}
