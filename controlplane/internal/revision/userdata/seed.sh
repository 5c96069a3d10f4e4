set -u
umask 077
said=

# Each new state goes to the console, which the cloud keeps even if this machine never joins.
say() {
	[ "$1" != "$said" ] || return 0
	said=$1
	printf '%s%s\n' "$prefix" "$1" | tee -a /dev/console
}

# retry runs a step until it works: quickly at first, because its cause is most often a race with creation.
retry() {
	tries=0
	until why=$("$@" 2>&1); do
		say "problem $cause: $(printf '%s' "$why" | tr '\r\n' '  ' | cut -c1-400)"
		tries=$((tries + 1))
		if [ $tries -lt 10 ]; then sleep 1; else sleep 5; fi
	done
}

write_boot() {
	mkdir -p "${boot_path%/*}" "$seed_dir" && printf '%s\n' "$boot" >"$boot_path.new" && mv "$boot_path.new" "$boot_path"
}

# give_up names what no retry will change.
give_up() {
	say "problem $cause: $1 [final]"
	exit 1
}

# Some clouds run this script at every boot.
[ ! -e "$seed_dir/done" ] || exit 0

find_arch
case " $seeds" in
*" $arch/"*) ;;
*) give_up "this group has no nodeup for $arch" ;;
esac
[ -w /usr/local/bin ] || [ -w /usr/local ] || give_up "/usr/local is read-only on this image, and programs and units go there"

say "ok: user-data started"
retry write_boot
retry label
for s in $seeds; do
	[ "${s%%/*}" = "$arch" ] || continue
	s=${s#*/}
	retry get "${s%/*}" "${s#*/}"
done
[ -x "$seed_dir/nodeup" ] || give_up "${seed_dir%/*} is mounted noexec on this image, and programs run from there"
say "ok: user-data fetched nodeup"
umask 022
retry "$seed_dir/nodeup" install
: >"$seed_dir/done"
