# SELinux lets systemd run nothing that has the label of /var/lib. New files take that of their directory.
label() {
	[ ! -e /sys/fs/selinux/enforce ] || chcon -R -t bin_t "${seed_dir%/*}" || [ "$(cat /sys/fs/selinux/enforce)" = 0 ]
}

# get NAME DIGEST
get() {
	[ ! -f "$seed_dir/$1" ] || [ "$(sha256sum <"$seed_dir/$1")" != "$2  -" ] || return 0 # A baked image has it.
	printf 'download %s from %s: ' "$1" "$assets$2"
	fetch "$assets$2" "$seed_dir/$1.new" || return 1
	sum=$(sha256sum <"$seed_dir/$1.new") || return 1
	[ "${sum%% *}" = "$2" ] || { echo "its digest is ${sum%% *}"; return 1; }
	chmod 755 "$seed_dir/$1.new" && mv "$seed_dir/$1.new" "$seed_dir/$1"
}

find_arch() {
	case $(uname -m) in
	x86_64) arch=amd64 ;;
	aarch64) arch=arm64 ;;
	*) arch=$(uname -m) ;;
	esac
}

